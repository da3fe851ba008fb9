/* Outdated machines are drained a few at a time, for as long as their successors come up. */
#pragma once

#include "controller/planner/pass.h"

/* `ranked` is from supply_rank. */
void replace_outdated(struct pass *pass, struct roster *roster, const struct members *ranked);
