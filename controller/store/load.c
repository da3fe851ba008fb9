#include "controller/store/load.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/json.h"
#include "common/map.h"
#include "controller/store/records.h"

/* Enough to tell a reader that the backlog is large, beyond what already calls for the largest fleet. */
enum { COUNTED_BEYOND_MAX = 1000 };

struct head {
    struct installation installation;
    const char *adopted;
    int64_t now;
    double spent_this_month;
};

#define INSTALLATION_COLUMN(member, kind) #member, offsetof(struct head, installation.member), .type = COLUMN_##kind

static const struct column head_columns[] = {
    { INSTALLATION_COLUMN(id, TEXT) },
    { INSTALLATION_COLUMN(cluster, TEXT) },
    { INSTALLATION_COLUMN(copied, BOOL) },
    { INSTALLATION_COLUMN(epoch, INTEGER) },
    { INSTALLATION_COLUMN(leader, TEXT) },
    { INSTALLATION_COLUMN(watching_since, TIME) },
    { INSTALLATION_COLUMN(passed_at, TIME) },
    { COLUMN(struct head, adopted, TEXT) },
    { COLUMN(struct head, now, TIME) },
    { COLUMN(struct head, spent_this_month, NUMBER) },
    { 0 },
};

static const char head_source[] =
    "(SELECT i.id, i.cluster, i.identity <> d.identity AS copied, i.epoch, i.leader, i.watching_since, i.passed_at,"
    "        array_to_string(i.adopted, ' ') AS adopted, clock_timestamp() AS now,"
    "        (SELECT sum(cost) FROM gpuscale.spend"
    "         WHERE day >= date_trunc('month', now() AT TIME ZONE 'UTC')::date) AS spent_this_month"
    " FROM gpuscale.installation i, gpuscale.this_database d) head";

struct listener_row {
    struct listener listener;
    const char *machine;
};

#define LISTENER_COLUMN(member, kind) #member, offsetof(struct listener_row, listener.member), .type = COLUMN_##kind

static const struct column listener_columns[] = {
    { LISTENER_COLUMN(id, TEXT) },
    { LISTENER_COLUMN(pool, TEXT) },
    { LISTENER_COLUMN(name, TEXT) },
    { LISTENER_COLUMN(slots, INTEGER) },
    { LISTENER_COLUMN(busy, INTEGER) },
    { LISTENER_COLUMN(registered_at, TIME) },
    { LISTENER_COLUMN(heard_at, TIME) },
    { LISTENER_COLUMN(worked_at, TIME) },
    { LISTENER_COLUMN(busy_since, TIME) },
    { LISTENER_COLUMN(spot_notice, BOOL) },
    { LISTENER_COLUMN(unhealthy, TEXT) },
    { LISTENER_COLUMN(unhealthy_since, TIME) },
    { LISTENER_COLUMN(failures, INTEGER) },
    { LISTENER_COLUMN(failing_since, TIME) },
    { LISTENER_COLUMN(succeeded_at, TIME) },
    { COLUMN(struct listener_row, machine, TEXT) },
    { 0 },
};

static const struct column queued_columns[] = {
    { COLUMN(struct queued_jobs, pool, TEXT) },
    { COLUMN(struct queued_jobs, slots, INTEGER) },
    { COLUMN(struct queued_jobs, count, INTEGER) },
    { COLUMN(struct queued_jobs, capped, BOOL) },
    { COLUMN(struct queued_jobs, oldest_at, TIME) },
    { COLUMN(struct queued_jobs, next_at, TIME) },
    { 0 },
};

/* Hops through the index from one pool and size to the next, so its cost does not grow with the backlog. */
static const char queued_source[] =
    "(WITH RECURSIVE sizes AS ("
    "     (SELECT pool, slots, run_at FROM gpuscale.jobs WHERE state = 'waiting' ORDER BY pool, slots, run_at LIMIT 1)"
    "     UNION ALL"
    "     SELECT next.* FROM sizes s, LATERAL ("
    "         SELECT pool, slots, run_at FROM gpuscale.jobs"
    "         WHERE state = 'waiting' AND (pool, slots) >= (s.pool, s.slots + 1)"
    "         ORDER BY pool, slots, run_at LIMIT 1) next)"
    " SELECT s.pool, s.slots, due.count, due.count = cap AS capped, s.run_at AS oldest_at,"
    "        (SELECT run_at FROM gpuscale.jobs j"
    "         WHERE state = 'waiting' AND (j.pool, j.slots) = (s.pool, s.slots) AND run_at > horizon"
    "         ORDER BY run_at LIMIT 1) AS next_at"
    " FROM sizes s LEFT JOIN gpuscale.pools p ON p.name = s.pool,"
    "      LATERAL (SELECT statement_timestamp() + coalesce(p.boot_time, '0') AS horizon,"
    "                      coalesce(($1::jsonb ->> s.pool)::bigint, $2) AS cap) limits,"
    "      LATERAL (SELECT count(*) FROM ("
    "          SELECT FROM gpuscale.jobs j"
    "          WHERE state = 'waiting' AND (j.pool, j.slots) = (s.pool, s.slots) AND run_at <= horizon"
    "          ORDER BY run_at LIMIT cap) counted) due) queued";

static bool load_head(struct pg *pg, TALLOC_CTX *arena, struct snapshot *out, struct error *err)
{
    static const struct table table = { "the installation", head_columns, sizeof(struct head) };
    struct {
        ARRAY(struct head);
    } heads;

    if (!table_load(pg, arena, &table, head_source, PG_NO_ARGUMENTS, &heads, err))
        return false;
    if (!heads.count)
        return error_set(err, ERR_INVALID, "the table gpuscale.installation has lost its row");

    char *adopted = arena_strdup(arena, heads.items->adopted), *rest = NULL;

    out->now = heads.items->now;
    out->spent_this_month = heads.items->spent_this_month;
    out->installation = heads.items->installation;
    for (const char *id = strtok_r(adopted, " ", &rest); id; id = strtok_r(NULL, " ", &rest))
        *ARRAY_PUSH(arena, &out->installation.adopted) = id;
    return true;
}

static bool load_memory(struct pg *pg, TALLOC_CTX *arena, struct memory *out, struct error *err)
{
    return table_load(pg, arena, &pool_table, "gpuscale.pools", PG_NO_ARGUMENTS, &out->pools, err) &&
           table_load(pg, arena, &rest_table, "gpuscale.rests", PG_NO_ARGUMENTS, &out->rests, err) &&
           table_load(pg, arena, &known_quota_table, "gpuscale.known_quotas", PG_NO_ARGUMENTS, &out->quotas, err) &&
           table_load(pg, arena, &condition_table, "gpuscale.conditions", PG_NO_ARGUMENTS, &out->conditions, err);
}

static bool load_listeners(struct pg *pg, TALLOC_CTX *arena, struct snapshot *out, struct error *err)
{
    static const struct table table = { "listeners", listener_columns, sizeof(struct listener_row) };
    struct map *machines = map_new(arena, out->machines.count);
    struct {
        ARRAY(struct listener_row);
    } rows;

    if (!table_load(pg, arena, &table, "gpuscale.listening", PG_NO_ARGUMENTS, &rows, err))
        return false;
    ARRAY_EACH(machine, &out->machines)
        map_put(machines, machine->name, machine);
    ARRAY_EACH(row, &rows) {
        row->listener.machine = map_get(machines, row->machine);
        if (row->machine && !row->listener.machine)
            row->listener.unhealthy = "its machine is gone";
        *ARRAY_PUSH(arena, &out->listeners) = row->listener;
    }
    talloc_free(rows.items);
    return true;
}

static bool load_queue(struct pg *pg, TALLOC_CTX *arena, const struct config *config, struct snapshot *out,
                       struct error *err)
{
    static const struct table table = { "the queue", queued_columns, sizeof(struct queued_jobs) };
    cJSON *caps = json_object_new(arena);

    ARRAY_EACH(pool, &config->pools) {
        double for_max = ceil((double)(pool->max * pool->largest_slots) * pool->policy_settings.backlog_per_slot);

        json_add_integer(caps, pool->name, (int64_t)fmin(for_max, DEMAND_LIMIT) + COUNTED_BEYOND_MAX);
    }
    return table_load(pg, arena, &table, queued_source,
                      PG_ARGUMENTS(json_print(arena, caps), pg_number(arena, COUNTED_BEYOND_MAX)), &out->queued, err);
}

bool store_load(struct pg *pg, TALLOC_CTX *arena, const struct config *config, struct snapshot *out, struct error *err)
{
    return pg_script(pg, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off", err) &&
           load_memory(pg, arena, &out->memory, err) &&
           table_load(pg, arena, &machine_table, "gpuscale.machines WHERE state <> 'gone' ORDER BY created_at, name",
                      PG_NO_ARGUMENTS, &out->machines, err) &&
           load_listeners(pg, arena, out, err) && load_queue(pg, arena, config, out, err) &&
           load_head(pg, arena, out, err) && pg_script(pg, "COMMIT", err);
}
