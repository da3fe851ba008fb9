/* Reloads, budgets, and machines that go bad. */
#include "tests/unit/world/story.h"

static void given_ready_machines(struct world *world, const char *pool, int64_t count)
{
    given_pool(world, pool);
    when_eventually(world, count_records(world, MACHINE_READY) == count);
}

static void when_workers_are_cut_off(struct world *world, size_t count, int64_t for_ms)
{
    for (size_t i = 0; i < count; i++)
        the_vm(world, i)->worker.cut_off_until = world->now + for_ms;
}

static void a_restart_or_a_new_max_replaces_nothing(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 10; max = 10;", 10);

    when_daemon_restarts(world);
    when_time_passes(world, MINUTES(10));
    given_pool(world, "min = 10; max = 20;");
    when_time_passes(world, MINUTES(10));

    then_ever_made(world, 10);
    then_recorded(world, 10, MACHINE_READY);
}

static void a_new_image_replaces_machines_one_at_a_time_between_jobs(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 10; max = 10;", 10);
    given_jobs(world, 30, MINUTES(4));

    given_pool(world, "min = 10; max = 10; startup_script = 'new';");
    for (int second = 0; second < 1800; second += 5) {
        when_time_passes(world, SECONDS(5));
        assert_in_range(count_records(world, MACHINE_READY), 9, 10);
    }

    then_ever_made(world, 20);
    then_recorded(world, 10, MACHINE_GONE);
    then_every_job_ran_once(world);
}

static void replacement_halts_if_the_new_image_does_not_boot(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 10; max = 10;", 10);
    world->chances[FAULT_HUNG_BOOT] = ALWAYS;

    given_pool(world, "min = 10; max = 10; startup_script = 'broken';");
    when_time_passes(world, HOURS(3));

    then_recorded(world, 9, MACHINE_READY);
    then_blocked(world, CAUSE_REPLACEMENT, "9 outdated machines are kept while new machines have failed");
}

static void a_machine_past_max_age_is_replaced(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 1; max = 1; max_age = '1h';", 1);

    when_time_passes(world, MINUTES(65));

    then_ever_made(world, 2);
    then_recorded(world, 1, MACHINE_READY);
}

static void a_lower_max_drains_the_excess_between_jobs(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 4; max = 4;", 4);
    given_jobs(world, 4, MINUTES(10));
    when_time_passes(world, MINUTES(1));

    given_pool(world, "min = 1; max = 1;");
    when_time_passes(world, MINUTES(10));

    then_every_job_ran_once(world);
    then_running(world, 1);
}

static void a_spent_budget_lets_jobs_finish_and_keeps_zero_until_the_month_turns(void **state)
{
    struct world *world = *state;

    world->now += DAYS(21) + HOURS(9); /* three hours before April */
    given_pool_and(world, "min = 1; max = 4;", "budget = { per_month = 6; };");
    given_jobs(world, 4, HOURS(2));

    when_time_passes(world, MINUTES(80));
    then_told(world, 1, EVENT_BUDGET_WARNING, PHASE_BEGAN);
    then_told(world, 0, EVENT_BUDGET_EXHAUSTED, PHASE_BEGAN);

    when_time_passes(world, MINUTES(99));
    then_told(world, 1, EVENT_BUDGET_EXHAUSTED, PHASE_BEGAN);
    then_every_job_ran_once(world);
    then_running(world, 0);
    then_blocked(world, CAUSE_BUDGET, "of this month's 6.00 is spent");

    when_time_passes(world, MINUTES(2));
    then_running(world, 1);
    then_told(world, 1, EVENT_BUDGET_EXHAUSTED, PHASE_ENDED);
}

static void a_machine_that_fails_jobs_that_others_complete_is_replaced(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 3; max = 3;", 3);
    the_vm(world, 0)->worker.fails_jobs = true;
    for (int job = 0; job < 40; job++)
        given_job(world, "gpu", (struct fake_job){ .run_ms = SECONDS(20), .max_attempts = 3 });

    when_time_passes(world, MINUTES(5));

    assert_contains(the_event(world, EVENT_MACHINE_FAILED), "jobs in a row while others completed theirs");
    assert_int_equal(the_record(world, 0)->state, MACHINE_GONE);
    then_ever_made(world, 4);
}

static void jobs_that_fail_everywhere_raise_an_alert_and_replace_nothing(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 3; max = 3;", 3);
    world->chances[FAULT_FAILED_JOB] = ALWAYS;
    given_jobs(world, 40, SECONDS(5));

    when_time_passes(world, MINUTES(30));

    then_told(world, 1, EVENT_POOL_FAILING, PHASE_BEGAN);
    then_ever_made(world, 3);
}

static void an_unhealthy_machine_is_replaced(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 1; max = 2;", 1);
    the_vm(world, 0)->worker.unhealthy = "the GPU fell off the bus";

    when_time_passes(world, MINUTES(3));

    assert_contains(the_event(world, EVENT_MACHINE_FAILED), "is unhealthy (the GPU fell off the bus)");
    then_running(world, 1);
    then_ever_made(world, 2);
}

static void a_silent_machine_is_replaced_soon_and_released_after_lost_after(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "max = 10; spare = 4;", 4);
    when_workers_are_cut_off(world, 1, DAYS(1));

    when_time_passes(world, MINUTES(14));
    then_running(world, 5);
    then_blocked(world, CAUSE_SILENT, "is kept for 15m");

    when_time_passes(world, MINUTES(2));
    assert_int_equal(the_record(world, 0)->state, MACHINE_GONE);
}

static void a_herd_that_falls_silent_is_held_and_serves_again(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 4; max = 4;", 4);
    when_workers_are_cut_off(world, 3, MINUTES(50));

    when_time_passes(world, HOURS(2));

    then_calls(world, 0, CALL_DESTROY);
    then_told(world, 1, EVENT_POOL_SILENT, PHASE_BEGAN);
    then_told(world, 1, EVENT_POOL_SILENT, PHASE_ENDED);
}

static void a_silent_herd_is_given_up_after_an_hour(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 4; max = 4;", 4);
    when_workers_are_cut_off(world, 4, DAYS(1));

    when_time_passes(world, MINUTES(59));
    then_calls(world, 0, CALL_DESTROY);

    when_time_passes(world, MINUTES(2));
    then_calls(world, 4, CALL_DESTROY);
}

static void a_drain_ends_after_job_timeout(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 1; max = 1; job_timeout = '20m';" BROKER, 1);
    given_jobs(world, 1, DAYS(1));
    when_time_passes(world, MINUTES(1));
    the_record(world, 0)->drain_asked_at = world->now;

    when_time_passes(world, MINUTES(20));
    then_told(world, 1, EVENT_DRAIN_SLOW, PHASE_BEGAN);
    then_calls(world, 0, CALL_DESTROY);

    when_time_passes(world, MINUTES(2));
    then_calls(world, 1, CALL_DESTROY);
}

static void a_pool_that_leaves_the_configuration_drains(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 2; max = 2;", 2);
    given_jobs(world, 1, MINUTES(30));
    when_time_passes(world, MINUTES(1));

    fake_configure(world, "providers = (" CLOUD(
                              "a", "") "); pools = ({ name = 'other'; max = 1; targets = ({ provider = 'a'; }); });");
    when_time_passes(world, MINUTES(1));
    then_running(world, 1);

    when_time_passes(world, MINUTES(30));
    then_every_job_ran_once(world);
    then_running(world, 0);
}

static void a_target_that_leaves_the_configuration_drains(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 2; max = 4;", 2);

    given_pool(world, "min = 2; max = 4; targets = ({ provider = 'b'; });");
    when_time_passes(world, MINUTES(1));

    then_running_on(world, "a", 0);
    then_running_on(world, "b", 2);
}

static void machines_whose_provider_leaves_stay_counted_until_it_is_back(void **state)
{
    struct world *world = *state;

    given_ready_machines(world, "min = 2; max = 2;", 2);

    given_pool_and(world, "min = 2; max = 2; targets = ({ provider = 'b'; });", "providers = (" CLOUD("b", "") ");");
    when_daemon_restarts(world);
    when_time_passes(world, MINUTES(30));
    then_ever_made(world, 2);
    then_told(world, 1, EVENT_MACHINE_STRANDED, PHASE_BEGAN);
    then_blocked(world, CAUSE_RELEASE, "the configuration has no provider a");

    given_pool(world, "min = 2; max = 2; targets = ({ provider = 'b'; });");
    when_time_passes(world, MINUTES(2));
    then_running_on(world, "a", 0);
    then_running_on(world, "b", 2);
}

static void an_instance_that_is_no_longer_named_is_stopped_only_if_we_started_it(void **state)
{
    struct world *world = *state;

    given_ready_machines(
        world, "min = 1; max = 3; idle_grace = '1h'; targets = ({ provider = 'a'; instances = ['x', 'y']; });", 1);
    when_someone_starts(world, the_vm(world, 1));
    when_time_passes(world, MINUTES(2));

    given_pool(world, "max = 3;");
    when_time_passes(world, MINUTES(30));

    assert_int_equal(the_vm(world, 0)->instance.state, INSTANCE_STOPPED);
    assert_int_equal(the_vm(world, 1)->instance.state, INSTANCE_RUNNING);
    then_recorded(world, 2, MACHINE_GONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORY(a_restart_or_a_new_max_replaces_nothing),
        STORY(a_new_image_replaces_machines_one_at_a_time_between_jobs),
        STORY(replacement_halts_if_the_new_image_does_not_boot),
        STORY(a_machine_past_max_age_is_replaced),
        STORY(a_lower_max_drains_the_excess_between_jobs),
        STORY(a_spent_budget_lets_jobs_finish_and_keeps_zero_until_the_month_turns),
        STORY(a_machine_that_fails_jobs_that_others_complete_is_replaced),
        STORY(jobs_that_fail_everywhere_raise_an_alert_and_replace_nothing),
        STORY(an_unhealthy_machine_is_replaced),
        STORY(a_silent_machine_is_replaced_soon_and_released_after_lost_after),
        STORY(a_herd_that_falls_silent_is_held_and_serves_again),
        STORY(a_silent_herd_is_given_up_after_an_hour),
        STORY(a_drain_ends_after_job_timeout),
        STORY(a_pool_that_leaves_the_configuration_drains),
        STORY(a_target_that_leaves_the_configuration_drains),
        STORY(machines_whose_provider_leaves_stay_counted_until_it_is_back),
        STORY(an_instance_that_is_no_longer_named_is_stopped_only_if_we_started_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
