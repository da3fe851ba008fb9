/* For commands that look at the database again and again. */
#pragma once

#include "common/pg.h"
#include "controller/cli/command.h"

struct turn {
    struct pg *pg;
    TALLOC_CTX *arena; /* freed after this turn */
    void *state;
    bool is_last; /* for the step to set */
};

struct repetition {
    bool (*step)(const struct invocation *invocation, struct turn *turn, struct error *err);
    void *state;
    int64_t every_ms;
    int64_t timeout_ms; /* 0 for none */
};

/* Takes turns until the last, the time-out, Ctrl-C, or the end of whatever reads standard output. Once one turn has
 * worked it rides out a database that is away. Returns the exit status, which is 0 unless something failed. */
int repeat(const struct invocation *invocation, struct repetition repetition);
