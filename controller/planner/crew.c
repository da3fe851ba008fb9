#include "controller/planner/crew.h"

#include <inttypes.h>

#include "common/duration.h"
#include "common/number.h"
#include "common/text.h"
#include "controller/planner/conditions.h"
#include "controller/planner/member.h"

enum { SMALLEST_HERD = 3 };

static struct member *host_of(const struct pass *pass, const struct listener *listener)
{
    return listener->machine ? pass->members.items[listener->machine - pass->snapshot->machines.items] : NULL;
}

static void join(struct crew *crew, const struct listener *listener, bool live)
{
    crew->count++;
    crew->heard_at = max_of(crew->heard_at, listener->heard_at);
    crew->worked_at = max_of(crew->worked_at, listener->worked_at);
    crew->spot_notice |= listener->spot_notice;
    if (!live)
        return;
    crew->live++;
    crew->busy += listener->busy;
    crew->registered_at = max_of(crew->registered_at, listener->registered_at);
    crew->succeeded_at = max_of(crew->succeeded_at, listener->succeeded_at);
    if (listener->failures >= FAILURES_IN_A_ROW)
        crew->failing = listener;
    if (listener->unhealthy) {
        crew->unhealthy = listener;
        return;
    }
    crew->slots += listener->slots;
    crew->free += max_of(listener->slots - listener->busy, 0);
    crew->largest = max_of(crew->largest, listener->slots);
}

/* Whether a source may still count as waiting what this listener has taken. */
static bool is_newer_than_a_reading(const struct pass *pass, const struct roster *roster,
                                    const struct listener *listener)
{
    if (!listener->busy_since || !roster->plan.config)
        return false;
    ARRAY_EACH(source, &pass->snapshot->sources[roster->pool->index])
        if (source->known && listener->busy_since >= source->began_at - source->reading.lag_ms)
            return true;
    return false;
}

void crews_gather(struct pass *pass)
{
    ARRAY_EACH(listener, &pass->snapshot->listeners) {
        struct member *host = host_of(pass, listener);
        struct roster *roster = host ? host->roster : pass_roster(pass, listener->pool);
        bool live = !pass_due(pass, pass_deadline(pass, listener->heard_at, roster->pool->listener_timeout_ms));

        if (host)
            join(&host->crew, listener, live);
        else if (live)
            *ARRAY_PUSH(pass->arena, &roster->external) = listener;
        if (live && !listener->failures)
            roster->succeeded_at = max_of(roster->succeeded_at, listener->succeeded_at);
        if (live && is_newer_than_a_reading(pass, roster, listener))
            roster->just_begun += listener->busy;
    }
}

static void hold_silent_herd(struct pass *pass, struct roster *roster)
{
    int64_t manned = 0, silent = 0, heard_at = 0;

    ARRAY_EACH(each, &roster->members) {
        const struct member *member = *each;

        if (!member->crew.count || member->machine.state > MACHINE_DRAINING)
            continue;
        manned++;
        if (crew_is_silent(&member->crew)) {
            silent++;
            heard_at = max_of(heard_at, member->crew.heard_at);
        }
    }
    if (!silent)
        return;

    const char *reason =
        pass_text(pass, "%" PRId64 " of %" PRId64 " machine%s fell silent", silent, manned, plural(manned));

    roster->herd_is_held =
        silent >= SMALLEST_HERD && 2 * silent > manned && !pass_due(pass, pass_deadline(pass, heard_at, HOURS(1)));
    if (roster->herd_is_held) {
        reason = pass_text(pass, "%s together, so they are held for up to an hour", reason);
        condition_raise_in(pass, roster, EVENT_POOL_SILENT, reason, 0);
    } else {
        reason = pass_text(pass, "%s: a silent machine is kept for %s, as it may be running a job", reason,
                           duration_format(roster->pool->lost_after_ms).text);
    }
    roster_block(pass, roster, CAUSE_SILENT, reason);
}

static bool is_lost(struct pass *pass, const struct roster *roster, int64_t heard_at)
{
    const struct pool *pool = roster->pool;

    return !roster->frozen && !roster->herd_is_held &&
           pass_due(pass, pass_deadline(pass, heard_at, max_of(pool->lost_after_ms, pool->listener_timeout_ms)));
}

/* Some of its listeners died with its duplicate. If none can have a job, all go, and the survivors register again. */
static bool is_rid_of_twin(const struct pass *pass, const struct member *member)
{
    return member->was->has_twin && !member->machine.has_twin && !roster_has_consumers(pass, member->roster) &&
           !member->crew.busy && member->crew.live == member->crew.count;
}

void crews_give_up(struct pass *pass)
{
    ARRAY_EACH(roster, &pass->rosters)
        hold_silent_herd(pass, *roster);
    ARRAY_EACH(listener, &pass->snapshot->listeners) {
        const struct member *host = host_of(pass, listener);
        const struct roster *roster = host ? host->roster : pass_roster(pass, listener->pool);

        if (is_lost(pass, roster, listener->heard_at) || (host && (host->has_ended || is_rid_of_twin(pass, host))))
            *ARRAY_PUSH(pass->arena, &pass->plan.forgotten) = listener->id;
    }
    ARRAY_EACH(each, &pass->members) {
        struct member *member = *each;

        if (member->machine.state == MACHINE_READY && member->roster->pool->listeners &&
            crew_is_silent(&member->crew) && is_lost(pass, member->roster, member->crew.heard_at)) {
            struct duration_text silence = duration_format(pass->now - member->crew.heard_at);

            member_tell(pass, member, EVENT_MACHINE_LOST, "has been silent for %s", silence.text);
            member_retire(pass, member, pass_text(pass, "silent for %s", silence.text));
        }
    }
}
