/* --supervise: a consumer of some other queue. */
#pragma once

#include "worker/task.h"

/* A task whose context is the board. Cancelling it drains the consumer, however long that takes, and cleans up. */
void supervise_run(struct task *task, void *board);
