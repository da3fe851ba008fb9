/* Tells standard error how far a long replay has come: in place on a terminal, and otherwise a line now and then. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct progress {
    size_t replays, finished_replays;
    int64_t due_ms;
    bool on_terminal, is_shown;
};

struct progress progress_begin(size_t replays);
/* Cheap enough for every step. */
void progress_note(struct progress *progress, size_t finished_jobs, size_t jobs);
void progress_end(struct progress *progress);
