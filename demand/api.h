/* Asking a JSON API over HTTP, with every request of a reading under one deadline. */
#pragma once

#include "common/json.h"
#include "demand/demand.h"

struct api {
    struct http *http;
    int64_t deadline_ms;
    struct http_request request; /* what each request has in common; its URL is the API's root */
};

struct api_reply {
    long status;
    const cJSON *body;
};

/* True for a reply in JSON, whatever its status, except that refused credentials are ERR_DENIED. */
bool api_get(const struct api *api, TALLOC_CTX *arena, const char *path, struct api_reply *out, struct error *err);
