/* The workers' side of the store, after controller/store/migrations/003_listeners.sql. It has no priorities, and
 * the first listener to ask gets a job. */
#include <inttypes.h>

#include "common/number.h"
#include "common/text.h"
#include "tests/unit/world/world.h"

static struct fake_listener *find(const struct world *world, const char *id)
{
    ARRAY_EACH(listener, &world->store.listeners)
        if (listener->row.id == id)
            return listener;
    return NULL;
}

static struct machine *host_of(struct world *world, const struct fake_listener *listener)
{
    return fake_store_machine(world, text_or(listener->machine, listener->given_machine));
}

static bool is_leaving(const struct machine *host)
{
    return host && !machine_is_staying(host) && host->state != MACHINE_PARKED;
}

const char *fake_register(struct world *world, const char *pool, const char *machine, int64_t slots)
{
    const char *id = arena_printf(world, "%016" PRIx64, dice_roll(&world->dice));
    int64_t now = fake_store_now(world);

    *ARRAY_PUSH(world, &world->store.listeners) = (struct fake_listener){
        .row = { .id = id, .pool = pool, .slots = slots, .registered_at = now, .heard_at = now },
        .given_machine = machine,
        .machine = fake_store_machine(world, machine) ? machine : NULL,
    };
    fake_daemons_notify(world);
    return id;
}

enum instruction fake_heartbeat(struct world *world, const char *listener, struct beat beat)
{
    struct fake_listener *me = find(world, listener);
    int64_t now = fake_store_now(world);

    if (!me)
        return TOLD_EXPIRED;

    const struct machine *host = host_of(world, me);
    struct listener *row = &me->row;
    int64_t in_use = row->worked_at > row->heard_at ? 0 : beat.busy;

    if (beat.spot_notice && !row->spot_notice)
        fake_daemons_notify(world);
    me->machine = host ? host->name : NULL;
    row->heard_at = max_of(now, row->worked_at);
    row->busy_since = in_use > row->busy ? now : in_use ? row->busy_since : 0;
    row->busy = in_use;
    row->worked_at = in_use ? now : row->worked_at;
    row->spot_notice |= beat.spot_notice;
    row->unhealthy_since = !beat.unhealthy ? 0 : row->unhealthy ? row->unhealthy_since : now;
    row->unhealthy = beat.unhealthy;
    return row->spot_notice || is_leaving(host) ? TOLD_TO_DRAIN : TOLD_TO_WORK;
}

bool fake_renew(struct world *world, size_t index, int64_t attempt)
{
    struct fake_job *job = &world->store.jobs.items[index];

    if (job->state != JOB_IS_RUNNING || job->attempt != attempt)
        return false;
    job->renewed_at = fake_store_now(world);
    return true;
}

int64_t fake_slots_held(const struct world *world, const char *listener)
{
    int64_t held = 0;

    ARRAY_EACH(job, &world->store.jobs)
        if (job->state == JOB_IS_RUNNING && job->listener == listener)
            held += job->slots;
    return held;
}

static struct fake_job *first_that_fits(struct world *world, const struct listener *listener)
{
    struct fake_job *head = NULL;

    ARRAY_EACH(job, &world->store.jobs)
        if (job->state == JOB_IS_WAITING && job->pool == listener->pool && job->slots <= listener->slots &&
            fake_due(world, job->run_at - world->skew) && (!head || job->run_at < head->run_at))
            head = job;
    return head;
}

struct fake_job *fake_claim(struct world *world, const char *listener)
{
    const struct fake_listener *me = find(world, listener);
    struct fake_job *job = me && !me->row.spot_notice && !me->row.unhealthy ? first_that_fits(world, &me->row) : NULL;
    const struct machine *host = job ? host_of(world, me) : NULL;

    if (!job || is_leaving(host) || (host && host->has_twin) ||
        fake_slots_held(world, listener) + job->slots > me->row.slots)
        return NULL;
    job->state = JOB_IS_RUNNING;
    job->attempts++;
    job->attempt = (int64_t)(dice_roll(&world->dice) >> 1);
    job->listener = listener;
    job->machine = host ? host->name : NULL;
    job->renewed_at = fake_store_now(world);
    return job;
}

void fake_fail_attempt(struct world *world, struct fake_job *job)
{
    const struct fake_listener *listener = find(world, job->listener);
    const struct machine *host = fake_store_machine(world, job->machine);

    job->attempts -= (listener && listener->row.spot_notice) || (host && host->preempted);
    job->state = job->attempts >= job->max_attempts ? JOB_IS_FAILED : JOB_IS_WAITING;
}

static void note_failure(struct fake_listener *listener, size_t job, int64_t now)
{
    struct listener *row = &listener->row;

    if (!row->failures)
        row->failing_since = now;
    for (int64_t i = 0; i < row->failures; i++)
        if (listener->failed_jobs[i] == job)
            return;
    if (row->failures < (int64_t)COUNT_OF(listener->failed_jobs))
        listener->failed_jobs[row->failures++] = job;
}

void fake_finish(struct world *world, size_t index, int64_t attempt, bool ok)
{
    struct fake_job *job = &world->store.jobs.items[index];
    int64_t now = fake_store_now(world);

    if (!fake_renew(world, index, attempt))
        return;

    struct fake_listener *listener = find(world, job->listener);

    listener->row.worked_at = now;
    listener->row.busy = listener->row.busy_since = 0;
    if (ok) {
        listener->row.succeeded_at = now;
        listener->row.failures = listener->row.failing_since = 0;
        job->state = JOB_IS_DONE;
    } else {
        note_failure(listener, index, now);
        fake_fail_attempt(world, job);
    }
}

void fake_forget(struct world *world, const char *id)
{
    struct fake_listener *listener = find(world, id);
    struct machine *host = listener ? fake_store_machine(world, listener->machine) : NULL;

    if (!listener)
        return;
    if (host) {
        host->vacated_at = fake_store_now(world);
        host->noticed_at = listener->row.spot_notice ? host->vacated_at : host->noticed_at;
        host->worked_at = max_of(host->worked_at, listener->row.worked_at);
    }
    ARRAY_EACH(job, &world->store.jobs)
        if (job->state == JOB_IS_RUNNING && job->listener == id)
            fake_fail_attempt(world, job);
    *listener = world->store.listeners.items[--world->store.listeners.count];
}
