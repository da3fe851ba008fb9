/* What the listeners say about their machines and pools. */
#pragma once

#include "controller/planner/pass.h"

/* This many different jobs in a row make a listener a failing one. */
enum { FAILURES_IN_A_ROW = 5 };

/* Sums every listener into its machine's crew, or lists it as external. */
void crews_gather(struct pass *pass);
/* Holds a pool that fell silent as one, and otherwise gives up on the listeners and machines that stay silent. */
void crews_give_up(struct pass *pass);

/* Its listeners take work from an outside queue, where only a drain keeps them from it. */
static inline bool roster_has_consumers(const struct pass *pass, const struct roster *roster)
{
    return roster->plan.config && roster->pool->listeners && pass->snapshot->sources[roster->pool->index].count;
}

/* It has listeners, and none has been heard within listener_timeout. */
static inline bool crew_is_silent(const struct crew *crew)
{
    return crew->count > 0 && crew->live == 0;
}
