/* Which of a pool's machines its work needs. */
#pragma once

#include "controller/planner/need.h"

/* The machines that serve or soon will, the best to keep first: busy ones, idle ones, and those on their way. */
struct members supply_rank(struct pass *pass, const struct roster *roster);

/* Puts the work that no listener owns, and then `work`, on external listeners and on the ranked machines, and marks
 * those as needed. What is left in `work` has no machine. */
void supply_fill(struct pass *pass, struct roster *roster, const struct members *ranked, const struct need *need,
                 struct work *work);
/* Marks further machines as needed, until the pool has `slots` in all. */
void supply_keep(struct pass *pass, struct roster *roster, const struct members *ranked, int64_t slots);
