#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline int64_t min_of(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max_of(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t clamp(int64_t value, int64_t low, int64_t high)
{
    return min_of(max_of(value, low), high);
}

static inline int64_t divide_up(int64_t dividend, int64_t divisor)
{
    return (dividend + divisor - 1) / divisor;
}

/* `first` doubled `times` times, and at most `limit`: the shape of every back-off. */
static inline int64_t doubled(int64_t first, int64_t times, int64_t limit)
{
    return min_of(first << clamp(times, 0, 20), limit);
}

/* True if the whole text is a decimal integer from `min` to `max`. */
bool integer_parse(const char *text, int64_t min, int64_t max, int64_t *out);
