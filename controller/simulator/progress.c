#include "controller/simulator/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/duration.h"

#define CLEAR_LINE "\r\033[K"

struct progress progress_begin(size_t replays)
{
    return (struct progress){
        .replays = replays,
        .due_ms = clock_monotonic_ms() + SECONDS(1),
        .on_terminal = isatty(STDERR_FILENO),
    };
}

void progress_note(struct progress *progress, size_t finished_jobs, size_t jobs)
{
    int64_t now_ms = clock_monotonic_ms();

    if (now_ms < progress->due_ms)
        return;
    fprintf(stderr, progress->on_terminal ? CLEAR_LINE "Replaying: %zu%%" : "Replaying: %zu%%\n",
            100 * (progress->finished_replays * jobs + finished_jobs) / (progress->replays * jobs));
    progress->due_ms = now_ms + (progress->on_terminal ? 200 : SECONDS(5));
    progress->is_shown = true;
}

void progress_end(struct progress *progress)
{
    if (progress->on_terminal && progress->is_shown)
        fputs(CLEAR_LINE, stderr);
}
