#include "worker/result.h"

#include "common/json.h"
#include "worker/capture.h"

#define BEGINNING_KEPT KIB(64)

static const char *truncated(TALLOC_CTX *arena, const struct attempt *attempt)
{
    cJSON *json = json_object_new(arena);

    cJSON_AddTrueToObject(json, "truncated");
    json_add_integer(json, "bytes", (int64_t)attempt->output_size);
    json_add_string(json, "beginning", arena_strndup(arena, attempt->output, BEGINNING_KEPT));
    return json_print(arena, json);
}

const char *result_as(TALLOC_CTX *arena, const struct attempt *attempt, enum result_form form)
{
    bool whole = attempt->output_size <= CAPTURE_LIMIT;
    struct error not_json;

    if (!attempt->output || !*attempt->output)
        return NULL;
    if (form == RESULT_JSON && whole && json_parse(arena, attempt->output, &not_json))
        return attempt->output;
    if (form == RESULT_STRING && whole)
        return json_print(arena, json_own(arena, cJSON_CreateString(attempt->output)));
    return form == RESULT_TRUNCATED ? truncated(arena, attempt) : NULL;
}
