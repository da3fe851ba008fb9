/* Whether a supervised consumer is at work, from --busy-check and --busy-files. */
#pragma once

#include "worker/board.h"
#include "worker/task.h"

struct busy_watch {
    struct board *board;
    atomic_bool consumer_up;
    _Atomic int64_t stale_before_ms; /* by the wall clock: older files were left by an earlier consumer */
};

/* A task that keeps posting how many slots are in use. Failing to tell means all of them. */
void busy_watch_run(struct task *task, void *watch);
