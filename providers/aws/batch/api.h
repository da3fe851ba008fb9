/* Calls to Batch. */
#pragma once

#include "providers/aws/client.h"

/* A request of one member, which is a list. */
cJSON *batch_request(TALLOC_CTX *arena, const char *member, struct strings values);

/* The reply, which is sure to have a list named `list` unless that is NULL. NULL on failure. */
const cJSON *batch_call(const struct aws *aws, TALLOC_CTX *arena, const char *action, const cJSON *request,
                        const char *list, struct error *err);
