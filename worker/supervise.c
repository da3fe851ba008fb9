#include "worker/supervise.h"

#include <string.h>

#include "common/clock.h"
#include "common/duration.h"
#include "common/log.h"
#include "worker/busy.h"
#include "worker/checks.h"
#include "worker/service.h"

#define CLEANUP_TIMEOUT_MS MINUTES(10)

static void keep_up(struct task *task, struct service *consumer, struct busy_watch *watch)
{
    int64_t last_restart_ms = 0;

    while (!task_cancelled(task)) {
        watch->consumer_up = consumer->child || clock_ms_until(consumer->restart_ms) == 0;
        service_tend(consumer, task);
        if (consumer->restart_ms != last_restart_ms)
            watch->stale_before_ms = clock_wall_ms();
        last_restart_ms = consumer->restart_ms;
    }
}

/* A second signal, or one to the whole group, makes Celery drop its running task. */
static void drain(TALLOC_CTX *arena, struct child *consumer, int signal)
{
    log_info("sending SIG%s to the command, and waiting for it to exit", sigabbrev_np(signal));
    child_signal(consumer, signal);
    while (child_pump(consumer, NULL, HOURS(1)))
        continue;
    log_info("the command %s", child_fate(arena, consumer));
}

void supervise_run(struct task *task, void *board)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    /* A second early, since the times of files are coarse. */
    struct busy_watch watch = { .board = board, .stale_before_ms = clock_wall_ms() - SECONDS(1) };
    const struct options *options = watch.board->options;
    struct service consumer = { arena, board, SOURCE_CHILD, .spec.command = options->supervise };
    struct task *watching = NULL;
    struct error err;

    if (options->busy_check || options->busy_files)
        watching = task_start(arena, busy_watch_run, &watch);
    keep_up(task, &consumer, &watch);
    if (consumer.child)
        drain(arena, consumer.child, options->drain_signal);
    talloc_free(watching);
    board_post_busy(board, 0);
    if (options->cleanup && !check_run(arena, NULL, options->cleanup, CLEANUP_TIMEOUT_MS, &err))
        log_warning("the clean-up %s", err.text);
}
