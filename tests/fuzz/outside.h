/* The world outside a fuzz target. The input is cut into pieces at its form feeds, and whenever the code under test
 * reads a file, runs a program, sends a request or asks Redis, it gets the next piece. Nothing real is reached. */
#pragma once

#include <assert.h>

#include "common/arena.h"
#include "common/error.h"

/* Each target defines this. It is called once for each input, with an arena that is freed afterwards. */
void fuzz(TALLOC_CTX *arena);

/* NULL when there are no more. */
char *outside_next(TALLOC_CTX *arena);
/* Asserts what error.h says of every error: one line of valid UTF-8. */
void assert_presentable(const char *text);
