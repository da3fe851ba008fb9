#include "demand/redis/address.h"

#include <curl/curl.h>
#include <string.h>

#include "common/number.h"
#include "common/text.h"

static void url_release(CURLU **url)
{
    curl_url_cleanup(*url);
}

/* Decoded, or NULL if it is absent or empty. */
static char *part_of(TALLOC_CTX *arena, CURLU *url, CURLUPart part)
{
    char *text = NULL;

    curl_url_get(url, part, &text, CURLU_URLDECODE);

    char *copy = text && *text ? arena_strdup(arena, text) : NULL;

    curl_free(text);
    return copy;
}

/* A URL copied from Celery carries its client's ssl_* settings. Passing over any other, such as db=2, could
 * read the wrong database as an empty queue. */
static bool only_client_settings(char *query)
{
    while (query)
        if (!text_after(strsep(&query, "&"), "ssl_"))
            return false;
    return true;
}

bool redis_address_parse(TALLOC_CTX *arena, const char *url, struct redis_address *out, struct error *err)
{
    SCOPED(url) CURLU *parts = must_allocate(curl_url());

    if (!text_after(url, "redis://") && !text_after(url, "rediss://"))
        return error_set(err, ERR_INVALID, "url must start with redis:// or rediss://");
    if (strchr(url, '#') || curl_url_set(parts, CURLUPART_URL, url, CURLU_NON_SUPPORT_SCHEME) != CURLUE_OK)
        return error_set(err, ERR_INVALID, "url cannot be parsed: a password in it must be percent-encoded");
    *out = (struct redis_address){
        .tls = text_after(url, "rediss://") != NULL,
        .host = part_of(arena, parts, CURLUPART_HOST),
        .port = text_or(part_of(arena, parts, CURLUPART_PORT), "6379"),
        .user = part_of(arena, parts, CURLUPART_USER),
        .password = part_of(arena, parts, CURLUPART_PASSWORD),
    };

    const char *database = text_or(text_after(text_or(part_of(arena, parts, CURLUPART_PATH), "/"), "/"), "?");

    if (!out->host || (*database && !integer_parse(database, 0, INT32_MAX, &out->database)) ||
        !only_client_settings(part_of(arena, parts, CURLUPART_QUERY)))
        return error_set(err, ERR_INVALID, "url must end in HOST, HOST:PORT or HOST:PORT/DATABASE_NUMBER");
    return true;
}
