/* What the worker's threads share. They post to it, and the main thread passes it on in heartbeats. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "worker/options.h"

/* Who complains: the health check, or the child of slot N as SOURCE_CHILD + N. */
enum { SOURCE_HEALTH_CHECK, SOURCE_CHILD, SOURCE_COUNT = SOURCE_CHILD + MOST_JOB_SLOTS };

struct board {
    const struct options *options;
    int bell;                       /* wakes the main thread */
    atomic_bool urgent;             /* there is news that should not wait for the next heartbeat */
    atomic_bool spot_notice;        /* set by board_post_spot_notice */
    _Atomic int64_t job_timeout_ms; /* 0 for none */
    _Atomic int64_t busy;           /* set by board_post_busy */

    pthread_mutex_t lock; /* for the rest */
    int64_t peak_busy;
    char complaints[SOURCE_COUNT][512];
};

struct board *board_new(TALLOC_CTX *owner, const struct options *options);

void board_post_busy(struct board *board, int64_t slots);
void board_post_spot_notice(struct board *board);
/* NULL withdraws the source's complaint. */
void board_post_complaint(struct board *board, int source, const char *why);

/* The most slots that were in use since board_restart_peak. */
int64_t board_peak_busy(struct board *board);
/* Call it once `reported` has reached the database. A higher peak that came meanwhile is kept. */
void board_restart_peak(struct board *board, int64_t reported);
/* NULL if all is well. */
char *board_complaint(struct board *board, TALLOC_CTX *arena);
