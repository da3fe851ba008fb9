/* The ways to store what a job printed, best first. Postgres judges what jsonb can hold, so the caller offers
 * each in turn until one is taken. Numbers never pass through a double. */
#pragma once

#include "worker/attempt.h"

enum result_form {
    RESULT_JSON,
    RESULT_STRING,
    RESULT_TRUNCATED, /* {"truncated": true, "bytes": N, "beginning": "..."} */
    RESULT_NONE,
};

/* JSON text, or NULL if the output does not have that form. */
const char *result_as(TALLOC_CTX *arena, const struct attempt *attempt, enum result_form form);
