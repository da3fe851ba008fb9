/* Filtered listings across all zones of the project. Each reads every page of every zone that matters, or fails. */
#pragma once

#include "common/map.h"
#include "providers/gcp/api.h"

struct gcp_search {
    const char *collection;   /* "instances" or "operations" */
    const char *kind;         /* of a page */
    const char *fields;       /* of each item: the rest is not sent */
    const struct map *places; /* those that matter: an outage on another continent must not stop us */
    /* `item` and `zone` last only for the call. */
    bool (*visit)(void *context, const char *zone, const cJSON *item, struct error *err);
    void *context;
};

/* Makes the zone, and its region, matter. */
void gcp_places_add(TALLOC_CTX *arena, struct map *places, const char *zone);

bool gcp_search(struct gcp *gcp, const struct gcp_search *search, const char *filter, struct error *err);
/* The items whose `field` is `prefix`, a regular expression, followed by one of `names`. No names, no request. */
bool gcp_search_names(struct gcp *gcp, const struct gcp_search *search, const char *field, const char *prefix,
                      const struct strings *names, struct error *err);
