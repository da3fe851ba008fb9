/* The ways by which a pool can get a machine, in order of preference, and what closes each. */
#pragma once

#include "controller/planner/rests.h"

struct route {
    struct way way;
    struct member *parked; /* the machine to start, or NULL to create one */
};

struct routes {
    ARRAY(struct route);
    int64_t *present; /* machines, by the index of their target in the pool */
    int64_t *newest;  /* when the latest of those that stay was requested, likewise */
};

/* So many machines, each for a job of `slots`. */
struct want {
    int64_t slots, machines;
};

/* Machines that we parked come first, as they start sooner than any other boots. A provider that has long failed to
 * list its machines comes last. */
struct routes routes_list(struct pass *pass, struct roster *roster);
/* Counts a machine that is present. */
void routes_count(struct routes *routes, const struct member *member);

/* Its reason is NULL if one more machine can be had by this route. How many are wanted only words the advice. */
struct blocked route_obstacle(struct pass *pass, const struct roster *roster, const struct routes *routes,
                              const struct route *route, struct want want);
/* A provider that was only just asked for its first listing is waited for, not passed over for a dearer one. */
bool route_is_awaited(struct pass *pass, const struct route *route);
