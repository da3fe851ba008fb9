#include "controller/reconciler/lane.h"

#include "common/number.h"

enum { MOST_CALLS_IN_FLIGHT = 16, LONGEST_PAUSE = 30 /* times the first */ };

static int64_t spacing_ms(const struct lane *lane)
{
    return lane->per_second ? divide_up(1000, lane->per_second) : 0;
}

int64_t lane_allowance(const struct lane *lane, int64_t in_flight, int64_t now_ms)
{
    /* A provider that has just throttled us gets one call at a time, until one goes through. */
    int64_t allowed = (lane->throttles ? 1 : MOST_CALLS_IN_FLIGHT) - in_flight;

    if (lane->per_second)
        allowed = min_of(allowed, lane->burst - divide_up(max_of(lane->refilled_ms - now_ms, 0), spacing_ms(lane)));
    return now_ms < lane->paused_until_ms ? 0 : max_of(allowed, 0);
}

int64_t lane_opens_at(const struct lane *lane)
{
    return max_of(lane->paused_until_ms, lane->refilled_ms - (lane->burst - 1) * spacing_ms(lane));
}

void lane_send(struct lane *lane, int64_t now_ms)
{
    if (lane->per_second)
        lane->refilled_ms = max_of(lane->refilled_ms, now_ms) + spacing_ms(lane);
}

void lane_hear(struct lane *lane, bool throttled, int64_t now_ms)
{
    if (now_ms < lane->paused_until_ms)
        return; /* it was sent before the pause */
    if (throttled)
        lane->paused_until_ms =
            now_ms + doubled(lane->first_pause_ms, lane->throttles++, LONGEST_PAUSE * lane->first_pause_ms);
    else
        lane->throttles = 0;
}
