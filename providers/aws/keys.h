/* What signs a request. */
#pragma once

#include <stdint.h>

#include "common/json.h"

struct aws_keys {
    const char *id, *secret;
    const char *token;  /* NULL for long-term keys */
    const char *source; /* for messages, as in "the environment" */
    int64_t expires_ms; /* by the wall clock; 0 if unknown */
};

/* Checks that id and secret are there, and reads `expiration`, which may be NULL. */
bool keys_complete(struct aws_keys *keys, const char *expiration, struct error *err);
/* Reads what a credential process or a metadata service sent. They name the token differently. */
bool keys_from_json(const cJSON *json, const char *token_member, struct aws_keys *out, struct error *err);
