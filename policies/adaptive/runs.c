#include "policies/adaptive/runs.h"

#include <math.h>
#include <string.h>

#include "common/number.h"

/* Old evidence fades over about this many runs. */
static const double MEMORY = 256;

static void count_run(struct runs *runs, double length_s, double boot_s)
{
    bool is_brief = length_s < boot_s;

    runs->seen += 1 - runs->seen / MEMORY;
    runs->brief += is_brief - runs->brief / MEMORY;
    runs->brief_s += is_brief * length_s - runs->brief_s / MEMORY;
}

static double seconds_between(int64_t from, int64_t to)
{
    return (double)(to - from) / 1000;
}

void runs_note(struct runs *runs, struct turnover turnover, int64_t now, double boot_s)
{
    uint64_t most = (uint64_t)min_of(turnover.running, MOST_YOUNG_RUNS);

    while (runs->young && seconds_between(runs->started_at[0], now) >= boot_s) {
        count_run(runs, boot_s, boot_s);
        memmove(runs->started_at, runs->started_at + 1, --runs->young * sizeof *runs->started_at);
    }
    for (; turnover.ended > 0 && runs->young; turnover.ended--)
        count_run(runs, seconds_between(runs->started_at[--runs->young], now), boot_s);
    for (; turnover.started > 0 && runs->young < most; turnover.started--)
        runs->started_at[runs->young++] = now;
}

double runs_brief_share(const struct runs *runs)
{
    return runs->brief / (runs->seen + 1);
}

double runs_brief_s(const struct runs *runs, double boot_s)
{
    return (runs->brief_s + boot_s / 2) / (runs->brief + 1);
}

double runs_chance_of_brief(const struct runs *runs, double age_s, double boot_s)
{
    double share = runs_brief_share(runs);
    double still_running = age_s < boot_s ? share * exp(-age_s / runs_brief_s(runs, boot_s)) : 0;

    return still_running / (still_running + 1 - share);
}
