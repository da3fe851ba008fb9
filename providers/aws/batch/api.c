#include "providers/aws/batch/api.h"

static const struct aws_service batch = {
    .name = "batch",
    .endpoint_variable = "AWS_ENDPOINT_URL_BATCH",
    .protocol = AWS_REST_JSON,
    .content_type = "application/json",
    .api = "v1",
};

cJSON *batch_request(TALLOC_CTX *arena, const char *member, struct strings values)
{
    cJSON *request = json_object_new(arena);

    cJSON_AddItemToObject(request, member, cJSON_CreateStringArray(values.items, (int)values.count));
    return request;
}

const cJSON *batch_call(const struct aws *aws, TALLOC_CTX *arena, const char *action, const cJSON *request,
                        const char *list, struct error *err)
{
    struct aws_reply reply;

    if (!aws_call(aws, arena, &(struct aws_request){ &batch, action, json_print(arena, request) }, &reply, err))
        return NULL;
    if (!list || json_array(reply.json, list))
        return reply.json;
    error_set(err, ERR_UNKNOWN_OUTCOME, "%s: the reply has no %s", action, list);
    return NULL;
}
