/* The user's commands that run to their end: checks, the clean-up and the dead-man command. */
#pragma once

#include "common/error.h"
#include "worker/task.h"

/* Returns what it printed, or NULL unless it exits 0. It is ended early if `task` (or NULL) is cancelled. */
char *check_run(TALLOC_CTX *arena, struct task *task, const char *command, int64_t timeout_ms, struct error *err);

/* Tasks whose context is the board. The first is done when --ready-check has passed. */
void check_until_ready(struct task *task, void *board);
void check_health(struct task *task, void *board);
