/* One try at one job. It is an arena of its own: the main thread's, but its slot's from when it is placed
 * until `ended` is set. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/arena.h"

struct attempt {
    int64_t job, slots;
    const char *id, *payload;
    const char *gpus; /* for CUDA_VISIBLE_DEVICES; NULL leaves that alone */
    int64_t started_ms;
    atomic_bool revoked, ended;

    const char *error;  /* NULL for success */
    const char *output; /* valid UTF-8; NULL or empty for none */
    size_t output_size; /* as it was printed, which may be more than was kept */
    bool is_answer;     /* the output is a line from --serve, which has the result as a member */
};
