/* A thread that can be woken and asked to end. Freeing it asks, and then waits for it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/arena.h"

struct task;

/* talloc frees the newest child first, so `context` may be any older part of `owner`, or `owner` itself. */
struct task *task_start(TALLOC_CTX *owner, void (*run)(struct task *task, void *context), void *context);
void task_wake(struct task *task);
void task_cancel(struct task *task);
bool task_done(const struct task *task);

/* The rest is for the task itself. */
bool task_cancelled(const struct task *task);
/* Ends early when the task is woken. False if it has been cancelled. */
bool task_sleep(struct task *task, int64_t ms);
/* A bell that rings when the task is woken or cancelled. */
int task_bell(const struct task *task);

/* A bell is a descriptor that is readable from when it is rung until it is silenced. */
int bell_new(void);
void bell_ring(int bell);
void bell_silence(int bell);
