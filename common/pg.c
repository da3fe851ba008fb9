#include "common/pg.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/duration.h"
#include "common/number.h"
#include "common/text.h"

static int disconnect(struct pg *pg)
{
    PQfinish(pg->connection);
    return 0;
}

static void ignore_notice(void *context, const char *message)
{
    (void)context, (void)message;
}

/* libpq's complaints quote the string, and a stray '@' or '/' in a password moves it into the host or port. */
static bool well_formed(const char *conninfo)
{
    PQconninfoOption *options = PQconninfoParse(conninfo, NULL);
    bool is_url = strstr(conninfo, "://") != NULL;
    bool sound = options != NULL;

    for (const PQconninfoOption *option = options; sound && option->keyword; option++) {
        if (!option->val)
            continue;
        if (text_equal(option->keyword, "port"))
            sound = option->val[strspn(option->val, "0123456789,")] == '\0';
        else if (is_url && text_equal(option->keyword, "host"))
            sound = option->val[0] == '/' || !strchr(option->val, '@');
        else if (is_url && text_equal(option->keyword, "dbname"))
            sound = !strchr(option->val, '@');
    }
    PQconninfoFree(options);
    return sound;
}

struct pg *pg_connect(TALLOC_CTX *owner, const char *conninfo, enum pg_need need, int64_t timeout_ms, struct error *err)
{
    if (!well_formed(conninfo)) {
        error_set(err, ERR_INVALID,
                  "the connection string is not valid: write postgresql://USER:PASSWORD@HOST/DATABASE, with any "
                  "of @ / %% in the password percent-encoded");
        return NULL;
    }

    struct pg *pg = ARENA_NEW(owner, struct pg);
    /* The user's string overrides what comes before "dbname", and is overridden by what follows. */
    const char *keywords[] = { "connect_timeout",
                               "keepalives_idle",
                               "fallback_application_name",
                               "dbname",
                               "client_encoding",
                               "target_session_attrs",
                               NULL };
    const char *values[] = {
        pg_number(pg, clamp(timeout_ms / 1000, 2, 5)), "30", program_invocation_short_name, conninfo, "UTF8",
        need == PG_PRIMARY ? "read-write" : NULL,      NULL
    };

    pg->timeout_ms = timeout_ms;
    pg->connection = must_allocate(PQconnectdbParams(keywords, values, true));
    talloc_set_destructor(pg, disconnect);
    if (!pg_usable(pg)) {
        error_set(err, ERR_UNREACHABLE, "%s", PQerrorMessage(pg->connection));
        talloc_free(pg);
        return NULL;
    }
    PQsetNoticeProcessor(pg->connection, ignore_notice, NULL);
    PQsetnonblocking(pg->connection, true);
    return pg;
}

bool pg_usable(const struct pg *pg)
{
    return pg && PQstatus(pg->connection) == CONNECTION_OK;
}

static bool broken(struct pg *pg, struct error *err)
{
    error_set(err, ERR_UNKNOWN_OUTCOME, "%s", PQerrorMessage(pg->connection));
    PQfinish(pg->connection);
    pg->connection = NULL; /* which libpq treats as a bad connection */
    return false;
}

/* Waits until PQgetResult will not block. */
static bool await_result(struct pg *pg, int64_t deadline_ms, struct error *err)
{
    for (;;) {
        int unsent = PQflush(pg->connection);

        if (unsent == 0 && !PQisBusy(pg->connection))
            return true;

        struct pollfd server = { .fd = PQsocket(pg->connection), .events = unsent ? POLLIN | POLLOUT : POLLIN };

        if (unsent >= 0 && poll(&server, 1, clock_ms_until(deadline_ms)) == 0) {
            broken(pg, err);
            return error_set(err, ERR_UNKNOWN_OUTCOME, "the database did not answer within %s",
                             duration_format(pg->timeout_ms).text);
        }
        if (unsent < 0 || !PQconsumeInput(pg->connection))
            return broken(pg, err);
    }
}

static bool refused(const PGresult *result, struct error *err)
{
    static const struct {
        const char *sqlstate; /* or its first characters */
        enum error_class cls;
    } classes[] = {
        { "08", ERR_UNKNOWN_OUTCOME }, { "57P", ERR_UNKNOWN_OUTCOME }, { "25P03", ERR_UNKNOWN_OUTCOME },
        { "42501", ERR_DENIED },       { "3F000", ERR_NOT_FOUND },     { "42P01", ERR_NOT_FOUND },
        { "42883", ERR_NOT_FOUND },    { "25006", ERR_THROTTLED },     { "40", ERR_THROTTLED },
        { "53", ERR_THROTTLED },       { "55P03", ERR_THROTTLED },     { "57014", ERR_THROTTLED },
        { "58", ERR_THROTTLED },       { "XX", ERR_THROTTLED },
    };
    const char *sqlstate = text_or(PQresultErrorField(result, PG_DIAG_SQLSTATE), "08");
    const char *message = text_or(PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY), PQresultErrorMessage(result));
    enum error_class cls = ERR_INVALID;

    for (size_t i = 0; i < COUNT_OF(classes); i++)
        if (text_after(sqlstate, classes[i].sqlstate))
            cls = classes[i].cls;
    return error_set(err, cls, "%s", message);
}

static int clear_results(struct pg_results *results)
{
    ARRAY_EACH(result, results)
        PQclear(*result);
    return 0;
}

/* Reads every result of the query that was just sent. There is at least one. */
static const struct pg_results *collect(struct pg *pg, TALLOC_CTX *arena, bool sent, struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + pg->timeout_ms;
    struct pg_results *results = ARENA_NEW(arena, struct pg_results);
    bool ok = sent || broken(pg, err);

    talloc_set_destructor(results, clear_results);
    while (pg->connection) {
        if (!await_result(pg, deadline_ms, err))
            return NULL;

        PGresult *result = PQgetResult(pg->connection);

        if (!result)
            break;
        *ARRAY_PUSH(results, results) = result;

        ExecStatusType status = PQresultStatus(result);

        if (status == PGRES_COPY_IN || status == PGRES_COPY_OUT) {
            broken(pg, err); /* there is no other way out of a COPY that nobody serves */
            ok = error_set(err, ERR_INVALID, "COPY is not a query");
        } else if (ok && status != PGRES_TUPLES_OK && status != PGRES_COMMAND_OK && status != PGRES_EMPTY_QUERY) {
            ok = refused(result, err);
        }
    }
    return ok ? results : NULL;
}

PGresult *pg_query(struct pg *pg, TALLOC_CTX *arena, const char *sql, struct pg_arguments arguments, struct error *err)
{
    bool sent = PQsendQueryParams(pg->connection, sql, arguments.count, NULL, arguments.values, NULL, NULL, 0);
    const struct pg_results *results = collect(pg, arena, sent, err);

    return results ? results->items[0] : NULL;
}

bool pg_execute(struct pg *pg, const char *sql, struct pg_arguments arguments, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);

    return pg_query(pg, arena, sql, arguments, err) != NULL;
}

const struct pg_results *pg_query_all(struct pg *pg, TALLOC_CTX *arena, const char *sql, struct error *err)
{
    return collect(pg, arena, PQsendQuery(pg->connection, sql), err);
}

bool pg_script(struct pg *pg, const char *sql, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);

    return pg_query_all(pg, arena, sql, err) != NULL;
}

bool pg_notified(struct pg *pg)
{
    bool notified = false;

    PQconsumeInput(pg->connection);
    for (PGnotify *notification; (notification = PQnotifies(pg->connection)); notified = true)
        PQfreemem(notification);
    return notified;
}

const char *pg_text(const PGresult *rows, int row, int column)
{
    return PQgetisnull(rows, row, column) ? NULL : PQgetvalue(rows, row, column);
}

int64_t pg_integer(const PGresult *rows, int row, int column)
{
    return strtoll(PQgetvalue(rows, row, column), NULL, 10);
}

bool pg_bool(const PGresult *rows, int row, int column)
{
    return PQgetvalue(rows, row, column)[0] == 't';
}

const char *pg_number(TALLOC_CTX *arena, int64_t value)
{
    return arena_printf(arena, "%" PRId64, value);
}
