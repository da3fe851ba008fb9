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

/* Sets the attempt's error from a line of a --serve child. False for a line that is only chatter. One that was clearly
 * meant as the answer counts even if it is too long or not quite JSON, as with Python's NaN: otherwise the job would
 * wait for ever. */
bool result_read_answer(struct attempt *attempt, const char *line);
