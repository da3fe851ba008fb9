/* Whether demand comes back to a level soon after the forecast has given that level up. This catches what the
 * forecast cannot see, such as a large batch every ten minutes. */
#pragma once

#include <stdint.h>

/* One for each of the first slots, and then for ever wider bands of them, up to some thousands. */
enum { LEVEL_COUNT = 64 };

struct level {
    int64_t left_at; /* 0 if it was never reached, and -1 while it is not given up */
    double gain;     /* what holding it would lately have saved, from -1 to 1 of the cost of a miss */
};

/* All zeros has seen nothing. */
struct levels {
    struct level items[LEVEL_COUNT];
};

struct hold {
    int64_t slots, until; /* both 0 for none */
};

/* `miss_ms` is what it costs to lack a slot when it is wanted, and so the longest that one is worth holding. */
void levels_note(struct levels *levels, int64_t reached, int64_t kept, int64_t now, int64_t miss_ms);
/* The highest level that has been given up and is worth holding. */
struct hold levels_hold(const struct levels *levels, int64_t now, int64_t miss_ms);
