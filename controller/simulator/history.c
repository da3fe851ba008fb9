#include "controller/simulator/history.h"

#include "common/duration.h"
#include "common/number.h"

#define MILLISECONDS(expression) "(extract(epoch FROM " expression ") * 1000)::bigint"

/* clang-format off */
static const char select_jobs[] =
    "SELECT " MILLISECONDS("due_at") ", " MILLISECONDS("coalesce(finished_at, now()) - started_at") ", slots "
    "FROM gpuscale.jobs, greatest(submitted_at, run_at) due_at "
    "WHERE pool = $1 AND state IN ('running', 'done', 'failed') AND started_at IS NOT NULL"
    "  AND due_at >= now() - $2::bigint * interval '1 millisecond' "
    "ORDER BY due_at, id LIMIT $3";
/* clang-format on */

static const char select_boot[] = "SELECT " MILLISECONDS("max(boot_time)") " FROM gpuscale.pools WHERE name = $1";

bool history_read(TALLOC_CTX *arena, struct pg *pg, const char *pool, int64_t span_ms, struct trace *out,
                  int64_t *boot_ms, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *scratch = arena_new(NULL);
    const PGresult *boot = pg_query(pg, scratch, select_boot, PG_ARGUMENTS(pool), err);
    struct pg_arguments arguments =
        PG_ARGUMENTS(pool, pg_number(scratch, span_ms), pg_number(scratch, MOST_TRACED_JOBS + 1));
    const PGresult *jobs = boot ? pg_query(pg, scratch, select_jobs, arguments, err) : NULL;

    if (!jobs)
        return false;
    if (PQntuples(jobs) == 0)
        return error_set(err, ERR_NOT_FOUND, "pool %s has run no job of the built-in queue in the last %s", pool,
                         duration_format(span_ms).text);
    if (PQntuples(jobs) > MOST_TRACED_JOBS)
        return error_set(err, ERR_INVALID, "that is more than %d jobs: choose a shorter time", MOST_TRACED_JOBS);
    *out = (struct trace){ .origin = pg_integer(jobs, 0, 0) };
    for (int row = 0; row < PQntuples(jobs); row++)
        *ARRAY_PUSH(arena, out) = (struct traced_job){
            .submit_at = pg_integer(jobs, row, 0),
            .duration_ms = max_of(pg_integer(jobs, row, 1), 0),
            .slots = pg_integer(jobs, row, 2),
            .row = (size_t)row,
        };
    if (pg_integer(boot, 0, 0) > 0)
        *boot_ms = pg_integer(boot, 0, 0);
    return true;
}
