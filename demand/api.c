#include "demand/api.h"

#include "common/clock.h"
#include "common/number.h"

bool api_get(const struct api *api, TALLOC_CTX *arena, const char *path, struct api_reply *out, struct error *err)
{
    struct http_request request = api->request;
    struct http_response response;

    request.url = arena_printf(arena, "%s%s", api->request.url, path);
    request.timeout_ms = max_of(1, clock_ms_until(api->deadline_ms));
    if (!http_send(api->http, arena, &request, &response, err))
        return false;
    if (response.status == 401 || response.status == 403)
        return error_set(err, ERR_DENIED, "the credentials were refused, or may not read this (HTTP %ld)",
                         response.status);
    *out = (struct api_reply){ .status = response.status, .body = json_parse(arena, response.body, err) };
    return out->body || error_wrap(err, "HTTP %ld", response.status);
}
