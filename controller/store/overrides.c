#include "controller/store/overrides.h"

#define RETURNING_OVERRIDES " RETURNING name AS pool, " OVERRIDE_COLUMNS

static cJSON *change(struct pg *pg, TALLOC_CTX *arena, const char *sql, struct pg_arguments arguments,
                     struct error *err)
{
    cJSON *rows = query_json(pg, arena, sql, arguments, err);

    return rows && pg_script(pg, "NOTIFY gpuscale_fleet", err) ? rows : NULL;
}

cJSON *store_hold(struct pg *pg, TALLOC_CTX *arena, const char *pool, int64_t machines, int64_t for_ms,
                  struct error *err)
{
    return change(pg, arena,
                  "INSERT INTO gpuscale.pools (name, hold_machines, hold_until) "
                  "VALUES ($1, $2, now() + $3::float8 * interval '1 millisecond') ON CONFLICT (name) "
                  "DO UPDATE SET hold_machines = $2, hold_until = excluded.hold_until" RETURNING_OVERRIDES,
                  PG_ARGUMENTS(pool, pg_number(arena, machines), pg_number(arena, for_ms)), err);
}

cJSON *store_pause(struct pg *pg, TALLOC_CTX *arena, const char *pool, struct error *err)
{
    return change(pg, arena,
                  "INSERT INTO gpuscale.pools AS p (name, paused_at) VALUES ($1, now()) "
                  "ON CONFLICT (name) DO UPDATE SET paused_at = coalesce(p.paused_at, now())" RETURNING_OVERRIDES,
                  PG_ARGUMENTS(pool), err);
}

cJSON *store_resume(struct pg *pg, TALLOC_CTX *arena, const char *pool, struct error *err)
{
    return change(pg, arena,
                  "UPDATE gpuscale.pools SET paused_at = NULL, hold_machines = 0, hold_until = NULL "
                  "WHERE name = $1 AND (paused_at IS NOT NULL OR hold_until > now())" RETURNING_OVERRIDES,
                  PG_ARGUMENTS(pool), err);
}

/* A commit takes the installation's row and then machines in an order of its own, so this waits for its turn. */
static const char ask_to_drain[] =
    "WITH turn AS (SELECT FROM gpuscale.installation FOR SHARE),"
    "named AS (SELECT name FROM gpuscale.machines WHERE $1 IN (name, id) AND state <> 'gone'),"
    "asked AS (UPDATE gpuscale.machines SET drain_asked_at = greatest(now(), requested_at)"
    "          WHERE EXISTS (TABLE turn) AND state NOT IN ('parked', 'gone')"
    "            AND (name IN (TABLE named) OR (pool = $1 AND NOT EXISTS (TABLE named))) RETURNING name, pool) "
    "SELECT a.name, a.pool, p.paused_at IS NOT NULL AS paused "
    "FROM asked a LEFT JOIN gpuscale.pools p ON p.name = a.pool ORDER BY a.name";

cJSON *store_drain(struct pg *pg, TALLOC_CTX *arena, const char *name, struct error *err)
{
    return change(pg, arena, ask_to_drain, PG_ARGUMENTS(name), err);
}
