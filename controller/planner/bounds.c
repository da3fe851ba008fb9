#include "controller/planner/bounds.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/number.h"
#include "common/text.h"

static void raise_floor(struct bounds *bounds, int64_t machines, const char *source)
{
    if (machines > bounds->floor.machines)
        bounds->floor = (struct bound){ machines, source };
}

struct bounds bounds_find(struct pass *pass, struct roster *roster)
{
    const struct pool_record *record = &roster->record;
    struct bounds bounds = { { roster->pool->min, "min" }, { roster->pool->max, "max" } };

    if (!pass_due(pass, record->hold_until)) {
        raise_floor(&bounds, record->hold_machines, "an operator's hold");
        roster_note(pass, roster,
                    pass_text(pass, "an operator holds %" PRId64 " machine%s until %s", record->hold_machines,
                              plural(record->hold_machines), timestamp_format(record->hold_until).text));
    }
    bounds.floor.machines = min_of(bounds.floor.machines, bounds.ceiling.machines);
    return bounds;
}
