#include "controller/simulator/summary.h"

#include <math.h>
#include <stdlib.h>

#include "common/number.h"

static double seconds_of(int64_t ms)
{
    return (double)ms / 1000;
}

/* Adds `slots` times the share of each stretch that the span covers. */
static void spread(struct summary *summary, int64_t from, int64_t to, enum series series, int64_t slots)
{
    double stretch_ms = (double)max_of(summary->ended_at - summary->began_at, 1) / TIMELINE_POINTS;
    double first = (double)(from - summary->began_at) / stretch_ms,
           last = (double)(to - summary->began_at) / stretch_ms;

    for (int i = (int)first; i < last && i < TIMELINE_POINTS; i++)
        summary->timeline[series][i] += (double)slots * (fmin(last, i + 1) - fmax(first, i));
}

static void add_rentals(struct summary *summary, const struct world *world)
{
    ARRAY_EACH(rental, &world->rentals) {
        int64_t billed_ms = rental_billed_ms(rental), slots = rental->target->slots;

        summary->cost += rental_cost(rental, billed_ms);
        summary->machine_s += seconds_of(billed_ms);
        summary->slot_s += seconds_of(billed_ms * slots);
        spread(summary, rental->requested_at, rental->released_at, RENTED, slots);
    }
    summary->launches = (int64_t)world->rentals.count;
}

static int compare_waits(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;

    return (a > b) - (a < b);
}

static void add_jobs(struct summary *summary, const struct world *world)
{
    SCOPED(arena) TALLOC_CTX *scratch = arena_new(NULL);
    size_t count = world->trace->count;
    double *waits = ARENA_ARRAY(scratch, double, count);
    double worked_s = 0;

    for (size_t i = 0; i < count; i++) {
        const struct traced_job *job = &world->trace->items[i];
        int64_t started_at = world->placements[i].started_at;

        waits[i] = seconds_of(started_at - job->submit_at);
        summary->waited_s += waits[i];
        worked_s += seconds_of(job->duration_ms * job->slots);
        spread(summary, job->submit_at, started_at, WAITING, job->slots);
        spread(summary, started_at, started_at + job->duration_ms, RUNNING, job->slots);
    }
    qsort(waits, count, sizeof *waits, compare_waits);
    summary->jobs = (int64_t)count;
    summary->unused_slot_s = summary->slot_s - worked_s;
    summary->mean_wait_s = summary->waited_s / (double)count;
    summary->p95_wait_s = waits[divide_up(summary->jobs * 95, 100) - 1];
    summary->longest_wait_s = waits[count - 1];
}

void summary_fill(struct summary *summary, const struct world *world)
{
    summary->began_at = world->trace->items[0].submit_at;
    summary->ended_at = world->now;
    add_rentals(summary, world);
    add_jobs(summary, world);
}
