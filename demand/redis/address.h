#pragma once

#include <stdint.h>

#include "common/arena.h"
#include "common/error.h"

struct redis_address {
    bool tls;
    const char *host, *port;
    const char *user, *password; /* NULL if absent */
    int64_t database;
};

/* Reads redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]. The error quotes none of it. */
bool redis_address_parse(TALLOC_CTX *arena, const char *url, struct redis_address *out, struct error *err);
