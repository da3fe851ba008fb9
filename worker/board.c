#include "worker/board.h"

#include <stdio.h>
#include <unistd.h>

#include "common/number.h"
#include "common/text.h"
#include "worker/task.h"

static int close_bell(struct board *board)
{
    close(board->bell);
    return 0;
}

struct board *board_new(TALLOC_CTX *owner, const struct options *options)
{
    struct board *board = ARENA_NEW(owner, struct board);

    board->options = options;
    board->bell = bell_new();
    pthread_mutex_init(&board->lock, NULL);
    talloc_set_destructor(board, close_bell);
    return board;
}

static void announce(struct board *board)
{
    board->urgent = true;
    bell_ring(board->bell);
}

void board_post_busy(struct board *board, int64_t slots)
{
    pthread_mutex_lock(&board->lock);
    /* Of the built-in queue's jobs the database knows already. */
    if (board->options->supervise && slots > board->peak_busy)
        announce(board);
    board->busy = slots;
    board->peak_busy = max_of(board->peak_busy, slots);
    pthread_mutex_unlock(&board->lock);
}

void board_post_spot_notice(struct board *board)
{
    board->spot_notice = true;
    announce(board);
}

void board_post_complaint(struct board *board, int source, const char *why)
{
    char *complaint = board->complaints[source];

    pthread_mutex_lock(&board->lock);
    if ((why != NULL) != (*complaint != '\0'))
        announce(board);
    snprintf(complaint, sizeof board->complaints[source], "%s", text_or(why, ""));
    pthread_mutex_unlock(&board->lock);
}

int64_t board_peak_busy(struct board *board)
{
    pthread_mutex_lock(&board->lock);
    int64_t peak = board->peak_busy;
    pthread_mutex_unlock(&board->lock);
    return peak;
}

void board_restart_peak(struct board *board, int64_t reported)
{
    pthread_mutex_lock(&board->lock);
    if (board->peak_busy <= reported)
        board->peak_busy = board->busy;
    pthread_mutex_unlock(&board->lock);
}

char *board_complaint(struct board *board, TALLOC_CTX *arena)
{
    char *why = NULL;

    pthread_mutex_lock(&board->lock);
    for (int source = SOURCE_COUNT - 1; source >= 0 && !why; source--)
        if (*board->complaints[source])
            why = arena_strdup(arena, board->complaints[source]);
    pthread_mutex_unlock(&board->lock);
    return why;
}
