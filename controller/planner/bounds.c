#include "controller/planner/bounds.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/duration.h"
#include "common/number.h"
#include "common/text.h"

static void raise_floor(struct bounds *bounds, int64_t machines, const char *source)
{
    if (machines > bounds->floor.machines)
        bounds->floor = (struct bound){ machines, source };
}

/* Whether one of the schedule's spells has begun, or will within `lead_ms`, and is not over. */
static bool is_in_force(struct pass *pass, const struct schedule *schedule, int64_t lead_ms)
{
    /* A spell lasts up to a day, and a zone is less than a day from UTC. 1970 began on a Thursday. */
    for (int64_t day = pass->now / DAYS(1) - 2;; day++)
        if (schedule->weekdays[(day + 3) % 7] &&
            !pass_due(pass, zone_moment(&schedule->zone, DAYS(day) + schedule->to_ms)))
            return pass_due(pass, zone_moment(&schedule->zone, DAYS(day) + schedule->from_ms) - lead_ms);
}

static void follow_schedule(struct pass *pass, struct roster *roster, const struct schedule *schedule,
                            struct bounds *bounds)
{
    if (schedule->min && is_in_force(pass, schedule, roster->record.boot_ms)) {
        raise_floor(bounds, schedule->min, pass_text(pass, "the min of %s", schedule->label));
        roster_note(
            pass, roster,
            pass_text(pass, "%s keeps %" PRId64 " machine%s", schedule->label, schedule->min, plural(schedule->min)));
    }
    if (schedule->max < bounds->ceiling.machines && is_in_force(pass, schedule, 0))
        bounds->ceiling = (struct bound){ schedule->max, pass_text(pass, "the max of %s", schedule->label) };
}

struct bounds bounds_find(struct pass *pass, struct roster *roster)
{
    const struct pool_record *record = &roster->record;
    struct bounds bounds = { { roster->pool->min, "min" }, { roster->pool->max, "max" } };

    ARRAY_EACH(schedule, &roster->pool->schedules)
        follow_schedule(pass, roster, schedule, &bounds);
    roster->plan.paused_at = record->paused_at;
    if (!pass_due(pass, record->hold_until)) {
        roster->plan.hold_machines = record->hold_machines;
        roster->plan.hold_until = record->hold_until;
        raise_floor(&bounds, record->hold_machines, "an operator's hold");
        roster_note(pass, roster,
                    pass_text(pass, "an operator holds %" PRId64 " machine%s until %s", record->hold_machines,
                              plural(record->hold_machines), timestamp_format(record->hold_until).text));
    }
    bounds.floor.machines = min_of(bounds.floor.machines, bounds.ceiling.machines);
    return bounds;
}
