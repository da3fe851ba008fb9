/* Whether a supervised consumer is at work, from --busy-check and --busy-files. */
#pragma once

#include "worker/board.h"
#include "worker/task.h"

struct busy_watch {
    struct board *board;
    atomic_bool consumer_up;
    _Atomic int64_t crashed_at_ms; /* by the wall clock, as files are: older ones are left-overs */
};

/* A task that keeps posting how many slots are in use. Failing to tell means all of them. */
void busy_watch_run(struct task *task, void *watch);
