/* Durations and timestamps: whatever is read can be written, and read again. */
#include <stdlib.h>

#include "common/clock.h"
#include "common/duration.h"
#include "tests/fuzz/outside.h"

static const int64_t YEAR_9999 = INT64_C(253370764800000);

void fuzz(TALLOC_CTX *arena)
{
    const char *text = outside_next(arena);
    int64_t ms, again_ms;

    if (duration_parse(text, &ms)) {
        assert(ms >= 0 && ms <= DAYS(3650));
        assert(duration_parse(duration_format(ms).text, &again_ms));
        assert(llabs(ms - again_ms) <= ms / 10); /* it is rounded for people */
    }
    if (timestamp_parse(text, &ms) && ms >= 0 && ms < YEAR_9999) {
        assert(timestamp_parse(timestamp_format(ms).text, &again_ms));
        assert(again_ms == ms - ms % 1000);
    }
}
