#include "worker/listener.h"

#include "common/duration.h"
#include "common/json.h"
#include "common/log.h"
#include "common/text.h"
#include "worker/result.h"

#define QUERY_TIMEOUT_MS SECONDS(10)

struct listener {
    const struct options *options;
    struct pg *pg;
    char *id;
};

struct listener *listener_new(TALLOC_CTX *owner, const struct options *options)
{
    struct listener *listener = ARENA_NEW(owner, struct listener);

    listener->options = options;
    return listener;
}

bool listener_registered(const struct listener *listener)
{
    return listener->id != NULL;
}

static bool connect_if_needed(struct listener *listener, TALLOC_CTX *arena, struct error *err)
{
    if (listener->pg)
        return true;

    const char *conninfo = secret_read(arena, listener->options->database, err);

    listener->pg = conninfo ? pg_connect(listener, conninfo, PG_PRIMARY, QUERY_TIMEOUT_MS, err) : NULL;
    return listener->pg != NULL;
}

static PGresult *call(struct listener *listener, TALLOC_CTX *arena, const char *sql, struct pg_arguments arguments,
                      struct error *err)
{
    if (!connect_if_needed(listener, arena, err))
        return NULL;

    PGresult *rows = pg_query(listener->pg, arena, sql, arguments, err);

    /* Even a connection that still answers may lead to a server that has stopped being the primary. */
    if (!rows && err->cls != ERR_INVALID)
        TALLOC_FREE(listener->pg);
    return rows;
}

bool listener_ping(struct listener *listener, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);

    return call(listener, arena, "SELECT 1", PG_NO_ARGUMENTS, err) != NULL;
}

bool listener_register(struct listener *listener, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    const struct options *options = listener->options;
    PGresult *rows =
        call(listener, arena, "SELECT gpuscale.register($1, $2, $3, $4)",
             PG_ARGUMENTS(options->pool, options->machine, pg_number(arena, options->slots), options->name), err);

    if (!rows)
        return error_wrap(err, "cannot register");
    listener->id = arena_strdup(listener, pg_text(rows, 0, 0));
    log_info("registered in pool %s with %d slot%s", options->pool, (int)options->slots, plural(options->slots));
    return true;
}

static char *info_of(TALLOC_CTX *arena, const struct report *report)
{
    cJSON *info = json_object_new(arena);

    if (report->complaint)
        json_add_string(info, "unhealthy", report->complaint);
    if (report->spot_notice)
        cJSON_AddTrueToObject(info, "spot_notice");
    return json_print(arena, info);
}

bool listener_heartbeat(struct listener *listener, TALLOC_CTX *arena, const struct report *report, struct orders *out,
                        struct error *err)
{
    PGresult *rows = call(listener, arena,
                          "SELECT instruction, revoked, ceil(1000 * extract(epoch FROM heartbeat_interval)),"
                          " ceil(1000 * extract(epoch FROM job_timeout))"
                          " FROM gpuscale.heartbeat($1, $2, $3, $4) LEFT JOIN gpuscale.settings($1) ON true",
                          PG_ARGUMENTS(listener->id, pg_number(arena, report->busy),
                                       arena_printf(arena, "{%s}", report->attempts), info_of(arena, report)),
                          err);

    if (!rows)
        return error_wrap(err, "cannot send a heartbeat");
    *out = (struct orders){
        .drain = text_equal(pg_text(rows, 0, 0), "drain"),
        .revoked = text_or(pg_text(rows, 0, 1), ""),
        .heartbeat_interval_ms = pg_integer(rows, 0, 2),
        .job_timeout_ms = pg_integer(rows, 0, 3),
    };
    if (text_equal(pg_text(rows, 0, 0), "expired")) {
        log_warning("the registration has expired");
        TALLOC_FREE(listener->id);
    }
    return true;
}

bool listener_claim(struct listener *listener, struct attempt **out, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    PGresult *rows = call(listener, arena, "SELECT job, attempt, payload, slots FROM gpuscale.claim($1)",
                          PG_ARGUMENTS(listener->id), err);

    *out = NULL;
    if (!rows)
        return error_wrap(err, "cannot claim");
    if (PQntuples(rows) == 0)
        return true;

    struct attempt *attempt = ARENA_NEW(NULL, struct attempt);

    attempt->job = pg_integer(rows, 0, 0);
    attempt->id = arena_strdup(attempt, pg_text(rows, 0, 1));
    attempt->payload = arena_strdup(attempt, pg_text(rows, 0, 2));
    attempt->slots = pg_integer(rows, 0, 3);
    *out = attempt;
    return true;
}

static bool finish_as(struct listener *listener, const struct attempt *attempt, enum result_form form,
                      const char *error, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    const char *result = result_as(arena, attempt, form);
    const char *sql = attempt->is_answer && form == RESULT_JSON
                          ? "SELECT gpuscale.finish($1, $2, $3::jsonb -> 'result', $4)"
                          : "SELECT gpuscale.finish($1, $2, $3, $4)";

    if (!result && form != RESULT_NONE)
        return error_set(err, ERR_INVALID, "the output does not have that form");

    PGresult *rows =
        call(listener, arena, sql, PG_ARGUMENTS(attempt->id, error ? "false" : "true", result, error), err);

    if (rows && !pg_bool(rows, 0, 0))
        log_warning("job %jd was cancelled or queued again before its result arrived", (intmax_t)attempt->job);
    else if (rows && form == RESULT_TRUNCATED)
        log_warning("job %jd: its result is past the limit of 1 MiB, and was truncated", (intmax_t)attempt->job);
    return rows != NULL;
}

bool listener_finish(struct listener *listener, const struct attempt *attempt, struct error *err)
{
    for (enum result_form form = RESULT_JSON; form <= RESULT_NONE; form++) {
        if (finish_as(listener, attempt, form, attempt->error, err))
            return true;
        if (err->cls != ERR_INVALID)
            return error_wrap(err, "cannot finish job %jd", (intmax_t)attempt->job);
    }
    /* What is left is an error that the database's encoding cannot hold. */
    return finish_as(listener, attempt, RESULT_NONE, attempt->error ? "failed; see the worker's log" : NULL, err);
}

bool listener_leave(struct listener *listener, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);

    return call(listener, arena, "SELECT gpuscale.leave($1)", PG_ARGUMENTS(listener->id), err) != NULL ||
           error_wrap(err, "cannot leave");
}
