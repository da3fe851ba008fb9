#include "controller/simulator/journal.h"

static double seconds_into(const struct trace *trace, int64_t at)
{
    return (double)(at - trace->origin) / 1000;
}

void journal_write(FILE *file, const struct world *world)
{
    const struct trace *trace = world->trace;

    fputs("kind,job,machine,start_s,end_s\n", file);
    ARRAY_EACH(rental, &world->rentals)
        fprintf(file, "machine,,m%td,%.3f,%.3f\n", rental - world->rentals.items + 1,
                seconds_into(trace, rental->requested_at), seconds_into(trace, rental->released_at));
    ARRAY_EACH(job, trace) {
        const struct placement *placement = &world->placements[job - trace->items];

        fprintf(file, "job,%zu,m%zu,%.3f,%.3f\n", job->row, placement->rental + 1,
                seconds_into(trace, placement->started_at),
                seconds_into(trace, placement->started_at + job->duration_ms));
    }
}
