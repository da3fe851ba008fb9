#include "worker/result.h"

#include <string.h>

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

static const char *error_in(TALLOC_CTX *arena, const cJSON *answer)
{
    const cJSON *error = json_member(answer, "error");

    if (!error || cJSON_IsNull(error) || cJSON_IsFalse(error))
        return NULL;
    return cJSON_IsString(error) ? arena_strdup(arena, error->valuestring) : json_print(arena, error);
}

bool result_read_answer(struct attempt *attempt, const char *line)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    struct error not_json;
    const cJSON *answer = json_parse(arena, line, &not_json);
    double job;

    if (!answer) {
        bool has_result = strstr(line, "\"result\":");

        if (line[0] != '{' || (!has_result && !strstr(line, "\"error\":")))
            return false;
        attempt->error = has_result ? NULL : arena_strdup(attempt, line);
        return true;
    }
    if (json_number(answer, "job", &job) && job != (double)attempt->job)
        return false;
    attempt->error = error_in(attempt, answer);
    return json_member(answer, "result") || json_member(answer, "error");
}
