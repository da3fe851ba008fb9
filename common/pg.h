/* libpq with a deadline on every call, and errors that never quote a connection string. */
#pragma once

#include <libpq-fe.h>
#include <stdint.h>

#include "common/arena.h"
#include "common/array.h"
#include "common/error.h"

/* One connection, for one thread at a time. It is closed with its owner, or by talloc_free. */
struct pg {
    PGconn *connection;
    int64_t timeout_ms; /* for each query; one that runs past it breaks the connection */
};

enum pg_need { PG_ANY_SERVER, PG_PRIMARY };

/* NULL on failure, as ERR_UNREACHABLE, or ERR_INVALID for a string that cannot be parsed. */
struct pg *pg_connect(TALLOC_CTX *owner, const char *conninfo, enum pg_need need, int64_t timeout_ms,
                      struct error *err);
/* False for NULL, and once the connection has broken. */
bool pg_usable(const struct pg *pg);

struct pg_arguments {
    const char *const *values; /* NULL is SQL's NULL */
    int count;
};

#define PG_ARGUMENTS(...)                                                                                              \
    ((struct pg_arguments){ (const char *[]){ __VA_ARGS__ }, (int)COUNT_OF(((const char *[]){ __VA_ARGS__ })) })
#define PG_NO_ARGUMENTS ((struct pg_arguments){ NULL, 0 })

/* Runs one statement; its rows are freed with the arena. NULL on failure: ERR_UNKNOWN_OUTCOME if the
 * connection broke, ERR_DENIED, ERR_NOT_FOUND for a missing schema, table or function, ERR_THROTTLED for what
 * may well work next time (a deadlock, a time-out, a full disk, a read-only server), and otherwise
 * ERR_INVALID. */
PGresult *pg_query(struct pg *pg, TALLOC_CTX *arena, const char *sql, struct pg_arguments arguments, struct error *err);
/* The same, dropping the rows. */
bool pg_execute(struct pg *pg, const char *sql, struct pg_arguments arguments, struct error *err);

struct pg_results {
    ARRAY(PGresult *);
};

/* Several statements without arguments, in one round trip: a result for each. */
const struct pg_results *pg_query_all(struct pg *pg, TALLOC_CTX *arena, const char *sql, struct error *err);
/* The same, dropping the rows. */
bool pg_script(struct pg *pg, const char *sql, struct error *err);

/* Reads what the server sent unasked, without blocking. True if that included a notification. */
bool pg_notified(struct pg *pg);

/* SQL's NULL reads as NULL, 0 and false. */
const char *pg_text(const PGresult *rows, int row, int column);
int64_t pg_integer(const PGresult *rows, int row, int column);
bool pg_bool(const PGresult *rows, int row, int column);
/* An integer as an argument. */
const char *pg_number(TALLOC_CTX *arena, int64_t value);
