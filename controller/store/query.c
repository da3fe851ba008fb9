#include "controller/store/query.h"

#include <stdlib.h>

/* From pg_type, where they never change. */
enum { BOOL = 16, INT8 = 20, INT4 = 23, JSON = 114, FLOAT8 = 701, NUMERIC = 1700, JSONB = 3802 };

static cJSON *value_of(Oid type, const char *text)
{
    if (!text)
        return cJSON_CreateNull();
    if (type == BOOL)
        return cJSON_CreateBool(text[0] == 't');
    if (type == INT8 || type == INT4 || type == FLOAT8 || type == NUMERIC)
        return cJSON_CreateNumber(strtod(text, NULL));
    return type == JSON || type == JSONB ? cJSON_CreateRaw(text) : cJSON_CreateString(text);
}

cJSON *query_json(struct pg *pg, TALLOC_CTX *arena, const char *sql, struct pg_arguments arguments, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *scratch = arena_new(NULL);
    const PGresult *rows = pg_query(pg, scratch, sql, arguments, err);

    if (!rows)
        return NULL;

    cJSON *array = json_own(arena, cJSON_CreateArray());

    for (int row = 0; row < PQntuples(rows); row++) {
        cJSON *object = json_append_object(array);

        for (int column = 0; column < PQnfields(rows); column++)
            cJSON_AddItemToObject(object, PQfname(rows, column),
                                  value_of(PQftype(rows, column), pg_text(rows, row, column)));
    }
    return array;
}
