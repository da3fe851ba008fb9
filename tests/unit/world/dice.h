/* The world's only source of chance, so that a seed replays exactly. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct dice {
    uint64_t state;
};

/* PCG, with its RXS-M-XS output. */
static inline uint64_t dice_roll(struct dice *dice)
{
    uint64_t bits = dice->state = dice->state * 6364136223846793005U + 1442695040888963407U;

    bits = ((bits >> ((bits >> 59) + 5)) ^ bits) * 12605985483714917081U;
    return (bits >> 43) ^ bits;
}

/* Both ends included. */
static inline int64_t dice_between(struct dice *dice, int64_t low, int64_t high)
{
    return low + (int64_t)(dice_roll(dice) % (uint64_t)(high - low + 1));
}

static inline bool dice_one_in(struct dice *dice, int64_t times)
{
    return dice_between(dice, 1, times) == 1;
}

/* The address of one item of an array that is not empty. */
#define DICE_PICK(dice, array) (&(array)->items[dice_roll(dice) % (array)->count])
