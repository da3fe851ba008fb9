/* Rows as JSON, for the commands and pages that show them. */
#pragma once

#include "common/json.h"
#include "common/pg.h"

/* A timestamptz as RFC 3339 in UTC, in SQL. */
#define UTC(expression) "to_char(" expression " AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS\"Z\"')"

/* An array with an object for each row, owned by the arena; or NULL. JSON columns are passed on unparsed, as raw
 * items, so that their numbers keep every digit. */
cJSON *query_json(struct pg *pg, TALLOC_CTX *arena, const char *sql, struct pg_arguments arguments, struct error *err);
