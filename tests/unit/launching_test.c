/* What the planner does when a cloud is short, slow or broken. */
#include "tests/unit/world/story.h"

#define TWO_CLOUDS "targets = ({ provider = 'a'; }, { provider = 'b'; });"
#define FIVE_GPUS CLOUD("a", "quotas = ({ name = 'gpus'; limit = 5; });")
#define EC2 "providers = ({ name = 'a'; type = 'aws'; region = 'us-east-1'; });"

static void a_quota_counts_what_others_use(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10;");
    given_quota(world, "a", 32, 16, 8);
    given_jobs(world, 5, HOURS(1));

    when_time_passes(world, MINUTES(20));

    then_calls(world, 2, CALL_CREATE);
    then_blocked(world, CAUSE_QUOTA, "quota L-1 of a has 32 of 32 vCPUs in use, and a machine takes 8: for 3 more");
    then_told(world, 1, EVENT_QUOTA_BLOCKED, PHASE_BEGAN);
}

static void a_quota_that_is_cut_kills_nothing_and_sends_the_rest_elsewhere(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10;" TWO_CLOUDS);
    given_quota(world, "a", 8, 0, 1);
    given_jobs(world, 3, HOURS(1));
    when_time_passes(world, MINUTES(2));

    given_quota(world, "a", 2, 0, 1);
    given_jobs(world, 2, HOURS(1));
    when_time_passes(world, MINUTES(6));

    then_running_on(world, "a", 3);
    then_running_on(world, "b", 2);
    assert_contains(the_event(world, EVENT_QUOTA_CHANGED), "fell from 8 to 2");
}

static void a_quota_of_zero_gets_no_call_and_launches_follow_its_increase(void **state)
{
    struct world *world = *state;

    given_pool(
        world,
        "max = 10; targets = ({ provider = 'a'; machine_type = 's'; }, { provider = 'a'; machine_type = 'l'; });");
    given_quota(world, "a", 0, 0, 4);
    given_jobs(world, 2, HOURS(1));
    when_time_passes(world, MINUTES(20));
    then_calls(world, 0, CALL_CREATE);
    then_blocked(world, CAUSE_QUOTA, "ask for 8 vCPUs in the console");

    given_quota(world, "a", 8, 0, 4);
    when_time_passes(world, SECONDS(35));
    then_running(world, 2);
}

static void pools_share_a_configured_quota(void **state)
{
    struct world *world = *state;

    fake_configure(world, "providers = (" FIVE_GPUS "); pools = ("
                          "{ name = 'gpu'; min = 3; max = 3;"
                          "  targets = ({ provider = 'a'; quota = { name = 'gpus'; }; }); },"
                          "{ name = 'big'; min = 3; max = 3;"
                          "  targets = ({ provider = 'a'; quota = { name = 'gpus'; units = 2; }; }); });");

    when_time_passes(world, MINUTES(10));

    then_calls(world, 4, CALL_CREATE);
}

static void sold_out_targets_are_passed_over_as_soon_as_they_say_so(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 1; targets = ({ provider = 'a'; }, { provider = 'b'; }, { provider = 'c'; });");
    when_time_passes(world, SECONDS(1));
    fake_cloud(world, "a")->stock = fake_cloud(world, "b")->stock = 0;
    fake_cloud(world, "a")->reply_ms = fake_cloud(world, "b")->reply_ms = SECONDS(10);
    given_jobs(world, 1, MINUTES(1));

    when_time_passes(world, SECONDS(21));

    then_running_on(world, "c", 1);
    then_recorded(world, 1, MACHINE_BOOTING);
    then_told(world, 2, EVENT_LAUNCH_REFUSED, PHASE_ONCE);
}

static void a_sold_out_place_gives_way_to_the_next(void **state)
{
    struct world *world = *state;

    given_pool_and(world,
                   "max = 2; targets = ({ provider = 'a'; machine_type = 'g5.xlarge'; image = 'ami-1'; subnets = "
                   "['subnet-1', 'subnet-2']; });",
                   EC2);
    fake_cloud(world, "a")->sold_out_place = "subnet-1";
    given_jobs(world, 2, MINUTES(1));

    when_time_passes(world, SECONDS(2));

    then_running(world, 2);
    assert_string_equal(the_vm(world, 1)->instance.place, "subnet-2");
}

static void a_launch_that_fails_after_it_was_accepted_moves_to_the_next_target(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 1;" TWO_CLOUDS);
    world->owed[FAULT_LATE_STOCK_OUT] = 1;
    given_jobs(world, 1, MINUTES(1));

    when_time_passes(world, SECONDS(40));

    then_running_on(world, "b", 1);
    assert_contains(the_event(world, EVENT_LAUNCH_REFUSED), "the zone ran out");
}

static void on_demand_fills_in_for_spot_and_is_the_first_to_go(void **state)
{
    struct world *world = *state;

    given_pool(world,
               "max = 10; targets = ({ provider = 'a'; spot = true; price = 0.3; }, { provider = 'a'; price = 1; });");
    fake_cloud(world, "a")->spot_stock = 1;
    given_jobs(world, 4, MINUTES(10));
    when_time_passes(world, SECONDS(2));
    then_running(world, 4);

    fake_cloud(world, "a")->spot_stock = PLENTY;
    given_pool(world, "min = 1; max = 10; targets = ({ provider = 'a'; spot = true; price = 0.3; }, { provider = 'a'; "
                      "price = 1; });");
    when_time_passes(world, MINUTES(20));
    then_every_job_ran_once(world);
    then_running(world, 1);
    assert_true(the_vm(world, 0)->instance.spot && vm_is_on(the_vm(world, 0)));
}

static void a_throttled_cloud_delivers_everything_once_and_delays_no_release(void **state)
{
    struct world *world = *state;

    fake_configure(world, "providers = ({ name = 'a'; type = 'exec'; command = ['cloud']; }); pools = ("
                          "{ name = 'gpu'; max = 100; targets = ({ provider = 'a'; }); },"
                          "{ name = 'old'; max = 1; idle_grace = '10s'; targets = ({ provider = 'a'; }); });");
    fake_cloud(world, "a")->creates_per_second = 2;
    given_job(world, "old", (struct fake_job){ .run_ms = SECONDS(1) });
    when_eventually(world, count_jobs(world, JOB_IS_DONE) == 1);
    given_jobs(world, 100, HOURS(1));

    when_time_passes(world, SECONDS(21));
    assert_false(vm_is_on(the_vm(world, 0)));
    assert_true(world->vms.count < 100);

    when_time_passes(world, MINUTES(2));
    then_ever_made(world, 101);
}

static void a_published_rate_limit_is_kept(void **state)
{
    struct world *world = *state;

    given_pool_and(world,
                   "min = 25; max = 25; targets = ({ provider = 'a'; machine_type = 'g5.xlarge'; image = 'ami-1'; });",
                   EC2);

    when_time_passes(world, SECONDS(5));
    assert_in_range(world->tally.calls[CALL_CREATE], 13, 15);

    when_time_passes(world, SECONDS(6));
    then_calls(world, 25, CALL_CREATE);
}

static void a_machine_that_never_registers_is_replaced_and_its_latecomer_gets_no_work(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 1;");
    fake_cloud(world, "a")->boot_ms = HOURS(1);
    given_jobs(world, 1, MINUTES(1));
    world->chances[FAULT_DENIED_RELEASE] = ALWAYS;
    when_time_passes(world, MINUTES(15) - SECONDS(1));
    then_recorded(world, 1, MACHINE_BOOTING);

    when_time_passes(world, SECONDS(5));
    the_vm(world, 0)->worker.starts_at = world->now;
    when_time_passes(world, MINUTES(5));
    then_jobs(world, 1, JOB_IS_WAITING);
    then_ever_made(world, 1);

    world->chances[FAULT_DENIED_RELEASE] = 0;
    fake_cloud(world, "a")->boot_ms = SECONDS(40);
    when_time_passes(world, MINUTES(5));
    assert_int_equal(the_record(world, 0)->state, MACHINE_GONE);
    then_every_job_ran_once(world);
    assert_contains(the_event(world, EVENT_BOOT_FAILED), "was not ready after 15m");
}

static void failing_boots_are_probed_one_at_a_time_even_across_a_restart(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10;");
    world->chances[FAULT_HUNG_BOOT] = ALWAYS;
    given_jobs(world, 5, MINUTES(30));
    when_time_passes(world, MINUTES(16));
    when_daemon_restarts(world);

    for (int minute = 0; minute < 180; minute++) {
        when_time_passes(world, MINUTES(1));
        assert_in_range(count_running(world, NULL), 0, 1);
    }
    assert_in_range(world->vms.count, 8, 10);
    assert_true(the_vm(world, 7)->started_at - the_vm(world, 6)->started_at >
                the_vm(world, 6)->started_at - the_vm(world, 5)->started_at);

    world->chances[FAULT_HUNG_BOOT] = 0;
    when_eventually(world, count_jobs(world, JOB_IS_RUNNING) == 5);
}

static void existing_instances_are_only_started_and_stopped(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10; targets = ({ provider = 'a'; instances = ['x', 'y', 'z']; });");
    when_time_passes(world, MINUTES(1));
    when_someone_starts(world, the_vm(world, 1));
    when_time_passes(world, MINUTES(2));
    then_recorded(world, 1, MACHINE_READY);

    given_jobs(world, 5, MINUTES(5));
    when_time_passes(world, MINUTES(2));
    then_blocked(world, CAUSE_MAX, "no other instance to start");

    when_time_passes(world, MINUTES(20));
    then_every_job_ran_once(world);
    then_calls(world, 2, CALL_START);
    then_calls(world, 3, CALL_STOP);
    then_calls(world, 0, CALL_CREATE);
    then_recorded(world, 3, MACHINE_PARKED);
}

static void a_machine_that_stays_queued_is_ended_with_the_clouds_reason(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 1;");
    fake_cloud(world, "a")->start_ms = HOURS(5);
    given_jobs(world, 1, MINUTES(1));
    when_time_passes(world, SECONDS(1));
    the_vm(world, 0)->instance.detail = "RUNNABLE: no instance fits";

    when_time_passes(world, MINUTES(16));

    assert_contains(the_event(world, EVENT_BOOT_FAILED), "was not ready after 15m (RUNNABLE: no instance fits)");
    assert_int_equal(the_record(world, 0)->state, MACHINE_GONE);
}

static void a_machine_that_ends_with_its_worker_is_confirmed_gone(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 1;");
    given_jobs(world, 1, MINUTES(1));
    world->chances[FAULT_DENIED_RELEASE] = ALWAYS;
    when_eventually(world, count_records(world, MACHINE_RELEASING) == 1);

    fake_vm_end(world, the_vm(world, 0), INSTANCE_GONE);
    when_time_passes(world, MINUTES(1));

    then_recorded(world, 1, MACHINE_GONE);
    then_told(world, 0, EVENT_MACHINE_LOST, PHASE_ONCE);
}

static void a_spot_notice_launches_a_replacement_at_once_and_costs_no_attempt(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10; targets = ({ provider = 'a'; spot = true; });");
    given_jobs(world, 1, MINUTES(30));
    when_time_passes(world, MINUTES(5));

    fake_vm_reclaim(world, the_vm(world, 0), MINUTES(2));
    when_time_passes(world, SECONDS(1));
    then_running(world, 2);

    when_time_passes(world, MINUTES(35));
    then_ever_made(world, 2);
    then_jobs(world, 1, JOB_IS_DONE);
    assert_int_equal(world->store.jobs.items[0].attempts, 1);
    then_told(world, 1, EVENT_MACHINE_PREEMPTED, PHASE_ONCE);
}

static void small_machines_may_replace_a_large_one_that_is_taken_back(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10; targets = ({ provider = 'a'; spot = true; slots = 4; }, { provider = 'b'; });" BROKER);
    given_jobs(world, 4, MINUTES(30));
    when_time_passes(world, MINUTES(5));

    fake_cloud(world, "a")->spot_stock = 0;
    fake_vm_reclaim(world, the_vm(world, 0), MINUTES(2));
    when_time_passes(world, SECONDS(5));

    then_running_on(world, "b", 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORY(a_quota_counts_what_others_use),
        STORY(a_quota_that_is_cut_kills_nothing_and_sends_the_rest_elsewhere),
        STORY(a_quota_of_zero_gets_no_call_and_launches_follow_its_increase),
        STORY(pools_share_a_configured_quota),
        STORY(sold_out_targets_are_passed_over_as_soon_as_they_say_so),
        STORY(a_sold_out_place_gives_way_to_the_next),
        STORY(a_launch_that_fails_after_it_was_accepted_moves_to_the_next_target),
        STORY(on_demand_fills_in_for_spot_and_is_the_first_to_go),
        STORY(a_throttled_cloud_delivers_everything_once_and_delays_no_release),
        STORY(a_published_rate_limit_is_kept),
        STORY(a_machine_that_never_registers_is_replaced_and_its_latecomer_gets_no_work),
        STORY(failing_boots_are_probed_one_at_a_time_even_across_a_restart),
        STORY(existing_instances_are_only_started_and_stopped),
        STORY(a_machine_that_stays_queued_is_ended_with_the_clouds_reason),
        STORY(a_machine_that_ends_with_its_worker_is_confirmed_gone),
        STORY(a_spot_notice_launches_a_replacement_at_once_and_costs_no_attempt),
        STORY(small_machines_may_replace_a_large_one_that_is_taken_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
