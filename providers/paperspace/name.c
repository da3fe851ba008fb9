#include "providers/paperspace/name.h"

#include <string.h>

#include "common/text.h"

#define PREFIX "gpuscale."

char *paperspace_name(TALLOC_CTX *arena, const struct create_request *request)
{
    return arena_printf(arena, PREFIX "%s.%s.%s.%s", request->mark.cluster, request->mark.installation, request->pool,
                        request->name);
}

bool paperspace_name_parse(TALLOC_CTX *arena, const char *name, const char *cluster, struct instance *out)
{
    char *rest = arena_strdup(arena, text_after(name, PREFIX));
    const char *its_cluster = strsep(&rest, ".");
    const char *installation = strsep(&rest, ".");
    const char *pool = strsep(&rest, ".");

    /* Our names hold nothing else, so "... (copy)" is somebody's own machine. */
    if (!text_equal(its_cluster, cluster) || !rest || !*rest ||
        rest[strspn(rest, "abcdefghijklmnopqrstuvwxyz0123456789-")])
        return false;
    out->installation = installation;
    out->pool = pool;
    out->name = rest;
    return true;
}
