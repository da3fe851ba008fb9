#include "controller/planner/shrink.h"

#include <inttypes.h>

#include "common/duration.h"
#include "common/number.h"
#include "common/text.h"
#include "controller/planner/member.h"
#include "controller/planner/rests.h"

enum { REPLACED_ONE_IN = 10 };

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

/* Without listeners there is no handshake, so a machine that may be busy cannot be drained safely. */
static bool can_drain(const struct member *member)
{
    const struct roster *roster = member->roster;

    return member->provider && machine_is_staying(&member->machine) &&
           (roster->pool->listeners || (!member->machine.presumed_busy && roster->plan.demand_known));
}

static void shrink_to_ceiling(struct pass *pass, const struct members *ranked, const struct bound *ceiling)
{
    for (size_t i = (size_t)ceiling->machines; i < ranked->count; i++)
        if (can_drain(ranked->items[i]))
            member_retire(pass, ranked->items[i],
                          pass_text(pass, "%s is %" PRId64, ceiling->source, ceiling->machines));
}

static void keep_floor(const struct members *ranked, int64_t floor)
{
    ARRAY_EACH(member, ranked)
        floor -= (*member)->needed;
    ARRAY_EACH(member, ranked)
        if (floor > 0 && !(*member)->needed) {
            (*member)->needed = true;
            floor--;
        }
}

/* In a full pool, a machine that is too small for any job that waits gives up its place, even as a spare. */
static void make_way(const struct roster *roster, const struct members *ranked)
{
    struct member *last = NULL;

    ARRAY_EACH(member, ranked)
        if ((*member)->crew.slots && !(*member)->crew.busy && (*member)->crew.largest < roster->smallest_job)
            last = *member;
    if (last)
        last->needed = false;
}

void shrink_pool(struct pass *pass, struct roster *roster, const struct members *ranked, const struct bounds *bounds,
                 int64_t grace_ms)
{
    int64_t idle = 0, first_release_at = NEVER;

    shrink_to_ceiling(pass, ranked, &bounds->ceiling);
    if (!roster->plan.demand_known)
        return;
    keep_floor(ranked, bounds->floor.machines);
    if (roster_is_blocked(roster, CAUSE_MAX) && (int64_t)ranked->count >= bounds->ceiling.machines)
        make_way(roster, ranked);
    ARRAY_EACH(each, ranked) {
        struct member *member = *each;

        if (member->needed || member->machine.presumed_busy || !can_drain(member))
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

/* Why no more machines are given up for now, or NULL. */
static const char *reason_to_halt(const struct pass *pass, const struct roster *roster)
{
    if (!roster->plan.demand_known)
        return "demand is unknown";
    ARRAY_EACH(target, &roster->pool->targets)
        if (!target->spec.instances.count && rest_of_boots(pass, roster, (struct way){ .target = target }))
            return "new machines have failed";
    ARRAY_EACH(blocked, &roster->plan.blocked)
        if (blocked->cause == CAUSE_QUOTA || blocked->cause == CAUSE_CAPACITY || blocked->cause == CAUSE_PROVIDER)
            return "new machines cannot be had";
    return NULL;
}

void shrink_outdated(struct pass *pass, struct roster *roster, const struct members *ranked)
{
    int64_t outdated = 0, current = 0, moving = 0;

    ARRAY_EACH(member, &roster->members) {
        const struct machine *machine = &(*member)->machine;

        if (machine->state != MACHINE_READY)
            moving += machine_is_present(machine);
        else if (member_is_outdated(pass, *member))
            outdated++;
        else
            current++;
    }
    if (!outdated)
        return;

    const char *halt = reason_to_halt(pass, roster);
    int64_t at_once = current ? max_of((outdated + current) / REPLACED_ONE_IN, 1) : 1;

    for (size_t i = ranked->count; i-- > 0 && !halt && moving < at_once;) {
        struct member *member = ranked->items[i];

        if (member->machine.state == MACHINE_READY && can_drain(member) && member_is_outdated(pass, member)) {
            member_retire(pass, member, "outdated");
            moving++;
        }
    }
    roster_block(pass, roster, CAUSE_REPLACEMENT,
                 pass_text(pass, "%" PRId64 " outdated machine%s %s%s", outdated, outdated == 1 ? " is" : "s are",
                           halt ? "kept while " : "replaced between jobs, a few at a time", text_or(halt, "")));
}
