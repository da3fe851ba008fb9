#include "controller/planner/shrink.h"

#include <inttypes.h>

#include "common/duration.h"
#include "common/number.h"
#include "common/text.h"
#include "controller/planner/budget.h"
#include "controller/planner/member.h"

/* Where time is billed in blocks, an idle machine costs nothing more until its block ends. */
static int64_t release_time(const struct pass *pass, const struct member *member, int64_t grace_ms)
{
    const struct machine *machine = &member->machine;
    int64_t period_ms = member->provider->billing_period_ms;
    int64_t at = member_idle_since(member) + grace_ms;

    /* A machine that goes before any listing has shown it could not be confirmed gone until settle has passed. */
    if (!machine->seen_at)
        at = max_of(at, machine->acted_at + member->provider->settle_ms);
    if (!period_ms)
        return at;
    at = max_of(at, pass->now);

    int64_t left_ms = period_ms - (at - machine->requested_at) % period_ms;

    return at + max_of(left_ms - min_of(period_ms / 10, MINUTES(3)), 0);
}

static bool has_parking_space(const struct member *member)
{
    int64_t parked = 0;

    ARRAY_EACH(other, &member->roster->members) {
        const struct machine *machine = &(*other)->machine;

        parked += (*other)->target == member->target &&
                  (machine->state == MACHINE_PARKED || (machine->parking && machine_is_present(machine)));
    }
    return parked < member->target->park;
}

static void retire_idle(struct pass *pass, struct member *member)
{
    bool parks = !member_is_outdated(pass, member) && member->target->park && has_parking_space(member);

    member_retire(pass, member,
                  pass_text(pass, "idle for %s", duration_format(pass->now - member_idle_since(member)).text));
    member->machine.parking |= parks;
}

/* The limit that has no room for it beside the machines that are kept so far, or NULL. */
static const char *limit_passed(const struct pass *pass, const struct member *member, const struct bound *ceiling,
                                int64_t kept, int64_t kept_of_its_target)
{
    if (kept >= ceiling->machines)
        return pass_text(pass, "%s is %" PRId64, ceiling->source, ceiling->machines);
    if (member->target && kept_of_its_target >= member->target->max)
        return pass_text(pass, "its target's max is %" PRId64, member->target->max);
    if (member->machine.price > 0 && budget_rate_is_too_high(pass, pass->kept_per_hour + member->machine.price))
        return pass_text(pass, "per_hour is %.2f", pass->config->budget.per_hour);
    return NULL;
}

static void shrink_to_limits(struct pass *pass, const struct pool *pool, const struct members *ranked,
                             const struct bound *ceiling)
{
    int64_t kept = 0;
    int64_t *by_target = ARENA_ARRAY(pass->arena, int64_t, pool->targets.count + 1); /* the last is for none */

    ARRAY_EACH(each, ranked) {
        struct member *member = *each;
        size_t target = member->target ? (size_t)(member->target - pool->targets.items) : pool->targets.count;
        const char *limit = limit_passed(pass, member, ceiling, kept, by_target[target]);

        if (limit && member_can_drain(member)) {
            member_retire(pass, member, limit);
        } else {
            kept++;
            by_target[target]++;
            pass->kept_per_hour += member->machine.price;
        }
    }
}

static void keep_floor(const struct members *ranked, int64_t floor)
{
    ARRAY_EACH(member, ranked)
        floor -= (*member)->needed && machine_is_staying(&(*member)->machine);
    ARRAY_EACH(member, ranked)
        if (floor > 0 && !(*member)->needed && machine_is_staying(&(*member)->machine)) {
            (*member)->needed = true;
            floor--;
        }
}

/* In a full pool, a machine that is too small for any job that waits gives up its place, even as a spare. Something
 * else in the way may be of its own making, unless it was launched while the job was waiting already. */
static void make_way(const struct pass *pass, const struct roster *roster, const struct members *ranked)
{
    struct member *last = NULL;

    ARRAY_EACH(member, ranked)
        if ((*member)->crew.slots && !(*member)->crew.busy && (*member)->crew.largest < roster->smallest_job)
            last = *member;
    if (last && (roster->crowded_out || last->machine.requested_at < pass->now - roster->plan.oldest_wait_ms))
        last->needed = false;
}

static bool anything_could_hold(const struct roster *roster, const struct members *ranked, int64_t slots)
{
    ARRAY_EACH(listener, &roster->external)
        if ((*listener)->slots >= slots)
            return true;
    ARRAY_EACH(member, ranked)
        if (max_of((*member)->machine.slots, (*member)->crew.largest) >= slots)
            return true;
    return false;
}

/* Small jobs that keep a full pool of small machines busy would starve a large one. */
static void end_starvation(struct pass *pass, const struct roster *roster, const struct members *ranked)
{
    struct member *last = ranked->items[ranked->count - 1];

    if (!last->crew.busy || !member_can_drain(last) || anything_could_hold(roster, ranked, roster->crowded_out))
        return;
    ARRAY_EACH(jobs, &roster->queued)
        if ((*jobs)->slots == roster->crowded_out &&
            pass_due(pass, (*jobs)->oldest_at + roster->pool->stalled_after_ms / 2))
            member_retire(pass, last, pass_text(pass, "it makes way for a job of %" PRId64 " slots", (*jobs)->slots));
}

static void shrink_idle(struct pass *pass, struct roster *roster, const struct members *ranked, int64_t grace_ms)
{
    int64_t idle = 0, first_release_at = NEVER;

    ARRAY_EACH(each, ranked) {
        struct member *member = *each;

        if (member->needed || member->machine.presumed_busy || !member_can_drain(member))
            continue;
        if (machine_is_unsent(&member->machine))
            member_retire(pass, member, "no longer needed");
        if (member->machine.state != MACHINE_READY)
            continue;

        int64_t at = release_time(pass, member, grace_ms);

        if (pass_due(pass, at)) {
            retire_idle(pass, member);
        } else {
            idle++;
            first_release_at = min_of(first_release_at, at);
        }
    }
    if (idle)
        roster_note(pass, roster,
                    pass_text(pass, "%" PRId64 " idle machine%s kept in case work comes; the first goes in %s", idle,
                              idle == 1 ? " is" : "s are", duration_format(first_release_at - pass->now).text));
}

static void explain_presumed(struct pass *pass, struct roster *roster, const struct members *ranked)
{
    int64_t count = 0;

    ARRAY_EACH(member, ranked)
        count += !(*member)->needed && (*member)->machine.presumed_busy;
    if (count)
        roster_note(pass, roster,
                    pass_text(pass,
                              "%" PRId64 " more machine%s kept until the pool has no work at all, as without "
                              "listeners any may be busy",
                              count, count == 1 ? " is" : "s are"));
}

void shrink_pool(struct pass *pass, struct roster *roster, const struct members *ranked, const struct bounds *bounds,
                 int64_t grace_ms)
{
    shrink_to_limits(pass, roster->pool, ranked, &bounds->ceiling);
    if (!roster->plan.demand_known)
        return;
    keep_floor(ranked, bounds->floor.machines);
    if (roster_is_blocked(roster, CAUSE_MAX) && (int64_t)ranked->count >= max_of(bounds->ceiling.machines, 1)) {
        make_way(pass, roster, ranked);
        end_starvation(pass, roster, ranked);
    }
    shrink_idle(pass, roster, ranked, grace_ms);
    explain_presumed(pass, roster, ranked);
}
