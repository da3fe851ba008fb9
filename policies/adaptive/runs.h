/* How soon a slot that was taken comes free. A run is brief if it ends within a boot, as its slot is then the quicker
 * way to serve the next job. A count does not say which job ended, so the latest to start is taken to have: what
 * matters is how long the count stays up. */
#pragma once

#include <stdint.h>

enum { MOST_YOUNG_RUNS = 32 };

/* All zeros has seen nothing. */
struct runs {
    double seen, brief, brief_s; /* sums that fade */
    uint64_t young;              /* runs that may yet turn out brief */
    int64_t started_at[MOST_YOUNG_RUNS];
};

/* In slots. */
struct turnover {
    int64_t started, ended, running;
};

void runs_note(struct runs *runs, struct turnover turnover, int64_t now, double boot_s);

/* Below 1, and 0 until a brief run has been seen. */
double runs_brief_share(const struct runs *runs);
/* The mean length of a brief run, in seconds. */
double runs_brief_s(const struct runs *runs, double boot_s);
/* The chance that a run which has lasted this long is a brief one. */
double runs_chance_of_brief(const struct runs *runs, double age_s, double boot_s);
