/* How many machines a pool gets for its work, and when they go. */
#include "tests/unit/world/story.h"

static void the_whole_shortfall_is_launched_in_one_pass(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10;");
    fake_cloud(world, "a")->boot_ms = MINUTES(4);
    given_jobs(world, 8, MINUTES(20));

    when_eventually(world, world->store.machines.count > 0);
    then_recorded(world, 8, MACHINE_REQUESTED);

    when_time_passes(world, MINUTES(40));
    then_calls(world, 8, CALL_CREATE);
    then_every_job_ran_once(world);
    then_recorded(world, 8, MACHINE_GONE);
    then_told(world, 1, EVENT_POOL_ONLINE, PHASE_ONCE);
    then_told(world, 1, EVENT_POOL_OFFLINE, PHASE_ONCE);
}

static void bursts_stay_within_max_and_end_at_zero(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 3;");
    for (int burst = 0; burst < 20; burst++) {
        given_jobs(world, 5, SECONDS(20));
        when_time_passes(world, SECONDS(90));
    }
    then_ever_made(world, 3);
    then_every_job_ran_once(world);

    when_time_passes(world, MINUTES(6));
    then_running(world, 0);
}

static void a_job_that_needs_a_whole_machine_is_not_starved_by_small_ones(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 4; targets = ({ provider = 'a'; slots = 2; });");
    for (int job = 0; job < 30; job++) {
        given_job(world, "gpu", (struct fake_job){ .slots = job == 10 ? 2 : 1, .run_ms = SECONDS(50) });
        when_time_passes(world, SECONDS(20));
    }

    const struct fake_job *large = &world->store.jobs.items[10];

    assert_int_equal(large->state, JOB_IS_DONE);
    assert_in_range(large->started_at - large->run_at, 0, SECONDS(70));
}

static void each_size_of_job_gets_the_first_target_that_holds_it(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10; targets = ({ provider = 'a'; slots = 1; }, { provider = 'b'; slots = 4; });");
    given_job(world, "gpu", (struct fake_job){ .slots = 3, .run_ms = MINUTES(10) });
    given_jobs(world, 3, MINUTES(10));

    when_time_passes(world, MINUTES(2));

    then_running_on(world, "b", 1);
    then_running_on(world, "a", 2);
}

static void a_job_that_fits_no_target_launches_nothing(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10; targets = ({ provider = 'a'; slots = 2; });");
    given_job(world, "gpu", (struct fake_job){ .slots = 8, .run_ms = MINUTES(1) });

    when_time_passes(world, MINUTES(11));

    then_ever_made(world, 0);
    then_blocked(world, CAUSE_NO_TARGET, "1 job of 8 slots waits, but the largest target has 2");
    then_told(world, 1, EVENT_QUEUE_STALLED, PHASE_BEGAN);
}

static void a_small_machine_gives_up_the_last_place_to_a_large_job(void **state)
{
    struct world *world = *state;

    given_pool(world, "min = 1; max = 1; targets = ({ provider = 'a'; slots = 1; }, { provider = 'b'; slots = 4; });");
    when_time_passes(world, MINUTES(2));
    given_job(world, "gpu", (struct fake_job){ .slots = 4, .run_ms = MINUTES(1) });

    when_time_passes(world, MINUTES(10));

    then_every_job_ran_once(world);
}

static void a_machine_is_launched_one_boot_ahead_of_a_job_that_is_due_later(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10;");
    given_jobs(world, 1, SECONDS(10));
    given_job(world, "gpu", (struct fake_job){ .run_at = HOURS(1), .run_ms = MINUTES(1) });

    when_time_passes(world, MINUTES(58));
    then_running(world, 0);

    when_time_passes(world, MINUTES(4));
    then_every_job_ran_once(world);
    assert_in_range(world->store.jobs.items[1].started_at - world->store.jobs.items[1].run_at, 0, SECONDS(1));
}

static void a_desk_counts_as_capacity_until_it_falls_silent(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10;");

    struct fake_worker *desk = given_desk(world, 2);

    given_jobs(world, 2, HOURS(1));
    when_time_passes(world, MINUTES(2));
    then_ever_made(world, 0);

    given_jobs(world, 3, HOURS(1));
    when_time_passes(world, MINUTES(2));
    then_ever_made(world, 3);

    fake_worker_power_off(world, desk);
    when_time_passes(world, MINUTES(3));
    then_recorded(world, 5, MACHINE_READY);
    then_jobs(world, 5, JOB_IS_RUNNING);
}

static void work_in_flight_at_a_broker_keeps_its_machine_and_is_not_counted_twice(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 20;" BROKER);
    given_jobs(world, 1, HOURS(2));
    when_time_passes(world, MINUTES(30));
    then_ever_made(world, 1);
    then_running(world, 1);

    given_jobs(world, 4, HOURS(1));
    when_time_passes(world, MINUTES(5));
    then_ever_made(world, 5);

    given_jobs(world, 5, HOURS(1));
    when_time_passes(world, MINUTES(5));
    then_ever_made(world, 10);
}

static void no_machine_is_launched_for_work_that_a_consumer_has_prefetched(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10;" BROKER);
    given_jobs(world, 1, HOURS(1));
    when_time_passes(world, MINUTES(2));
    world->broker.prefetched = 6;

    when_time_passes(world, MINUTES(10));

    then_ever_made(world, 1);
    assert_true(is_noted(world, "6 more are prefetched"));
}

static void a_pool_without_listeners_shrinks_only_when_all_its_demand_is_zero(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10; listeners = false;" BROKER);
    given_jobs(world, 2, MINUTES(2));
    given_jobs(world, 1, MINUTES(30));

    when_time_passes(world, MINUTES(35));
    then_running(world, 3);
    then_every_job_ran_once(world);

    when_time_passes(world, MINUTES(2));
    then_running(world, 0);
}

static void a_spare_slot_is_kept_without_churn(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10; spare = 1;");
    given_jobs(world, 2, HOURS(2));

    when_time_passes(world, HOURS(1));

    then_calls(world, 3, CALL_CREATE);
    then_calls(world, 0, CALL_DESTROY);
}

static void a_paid_hour_is_used_to_its_end(void **state)
{
    struct world *world = *state;

    given_pool_and(world, "max = 10;", "providers = (" CLOUD("a", "billing_period = '1h';") ");");
    for (int job = 0; job < 3; job++) {
        given_jobs(world, 1, MINUTES(1));
        when_time_passes(world, MINUTES(20));
    }
    then_ever_made(world, 1);
    then_running(world, 0);
    assert_float_equal(world->store.spent, 1, 0.001);
}

static void idle_machines_are_parked_started_first_and_destroyed_in_the_end(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10; targets = ({ provider = 'a'; park = 2; park_for = '1h'; });");
    given_jobs(world, 3, MINUTES(5));
    when_time_passes(world, MINUTES(15));
    then_recorded(world, 2, MACHINE_PARKED);
    then_recorded(world, 1, MACHINE_GONE);

    given_jobs(world, 1, MINUTES(5));
    when_time_passes(world, MINUTES(15));
    then_calls(world, 1, CALL_START);
    then_every_job_ran_once(world);

    when_time_passes(world, HOURS(1));
    then_ever_made(world, 3);
    then_calls(world, 3, CALL_DESTROY);
    then_recorded(world, 3, MACHINE_GONE);
}

static void a_parked_machine_of_an_old_image_is_not_started(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10; targets = ({ provider = 'a'; park = 1; });");
    given_jobs(world, 1, MINUTES(1));
    when_eventually(world, count_records(world, MACHINE_PARKED) == 1);

    given_pool(world, "max = 10; startup_script = 'new'; targets = ({ provider = 'a'; park = 1; });");
    given_jobs(world, 1, MINUTES(1));
    when_time_passes(world, MINUTES(3));

    then_calls(world, 0, CALL_START);
    assert_int_equal(the_vm(world, 0)->instance.state, INSTANCE_GONE);
    then_every_job_ran_once(world);
}

static void a_hold_is_a_floor_that_expires(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 3;");
    when_time_passes(world, SECONDS(1));
    when_operator_changes(world)->hold_machines = 5;
    when_operator_changes(world)->hold_until = world->now + HOURS(1);

    when_time_passes(world, MINUTES(59));
    then_recorded(world, 3, MACHINE_READY);
    assert_true(is_noted(world, "an operator holds"));

    when_time_passes(world, MINUTES(2));
    then_running(world, 0);
}

static void a_paused_pool_neither_grows_nor_shrinks(void **state)
{
    struct world *world = *state;

    given_pool(world, "max = 10;");
    given_jobs(world, 1, MINUTES(1));
    when_time_passes(world, MINUTES(3));
    when_operator_changes(world)->paused_at = world->now;

    when_time_passes(world, MINUTES(30));
    given_jobs(world, 3, HOURS(1));
    when_time_passes(world, MINUTES(5));
    then_ever_made(world, 1);
    then_blocked(world, CAUSE_PAUSED, "gpuscale resume gpu");

    when_operator_changes(world)->paused_at = 0;
    when_time_passes(world, MINUTES(2));
    then_jobs(world, 3, JOB_IS_RUNNING);
}

static void a_machine_that_an_operator_drains_finishes_its_job_and_is_replaced(void **state)
{
    struct world *world = *state;

    given_pool(world, "min = 1; max = 2;");
    given_jobs(world, 1, MINUTES(10));
    when_time_passes(world, MINUTES(2));
    the_record(world, 0)->drain_asked_at = world->now;

    when_time_passes(world, MINUTES(5));
    then_running(world, 2);
    then_blocked(world, CAUSE_DRAINING, "kept until the listeners have left");

    when_time_passes(world, MINUTES(5));
    then_every_job_ran_once(world);
    assert_int_equal(the_record(world, 0)->state, MACHINE_GONE);
}

static void a_small_spare_gives_up_the_last_place_to_a_large_job(void **state)
{
    struct world *world = *state;

    given_pool(world,
               "spare = 1; max = 1; targets = ({ provider = 'a'; slots = 1; }, { provider = 'b'; slots = 4; });");
    when_time_passes(world, MINUTES(2));
    given_job(world, "gpu", (struct fake_job){ .slots = 4, .run_ms = MINUTES(1) });

    when_time_passes(world, MINUTES(10));

    then_every_job_ran_once(world);
}

static void a_burst_that_meets_a_full_and_idle_pool_replaces_nothing(void **state)
{
    struct world *world = *state;

    given_pool(world, "min = 2; max = 2;");
    when_time_passes(world, MINUTES(30));
    ARRAY_EACH(worker, &world->workers)
        (*worker)->cut_off_until = world->now + SECONDS(1);

    given_jobs(world, 10, MINUTES(1));
    when_time_passes(world, MINUTES(10));

    then_ever_made(world, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORY(the_whole_shortfall_is_launched_in_one_pass),
        STORY(bursts_stay_within_max_and_end_at_zero),
        STORY(a_job_that_needs_a_whole_machine_is_not_starved_by_small_ones),
        STORY(each_size_of_job_gets_the_first_target_that_holds_it),
        STORY(a_job_that_fits_no_target_launches_nothing),
        STORY(a_small_machine_gives_up_the_last_place_to_a_large_job),
        STORY(a_machine_is_launched_one_boot_ahead_of_a_job_that_is_due_later),
        STORY(a_desk_counts_as_capacity_until_it_falls_silent),
        STORY(work_in_flight_at_a_broker_keeps_its_machine_and_is_not_counted_twice),
        STORY(no_machine_is_launched_for_work_that_a_consumer_has_prefetched),
        STORY(a_pool_without_listeners_shrinks_only_when_all_its_demand_is_zero),
        STORY(a_spare_slot_is_kept_without_churn),
        STORY(a_paid_hour_is_used_to_its_end),
        STORY(idle_machines_are_parked_started_first_and_destroyed_in_the_end),
        STORY(a_parked_machine_of_an_old_image_is_not_started),
        STORY(a_hold_is_a_floor_that_expires),
        STORY(a_paused_pool_neither_grows_nor_shrinks),
        STORY(a_machine_that_an_operator_drains_finishes_its_job_and_is_replaced),
        STORY(a_small_spare_gives_up_the_last_place_to_a_large_job),
        STORY(a_burst_that_meets_a_full_and_idle_pool_replaces_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
