/* The open handles of one configuration's providers and sources, and the doing of errands on them. */
#pragma once

#include "controller/reconciler/errand.h"
#include "controller/reconciler/leader.h"

struct links;

/* Touches no network. With a `leader`, nothing is sent unless that still leads the errand's epoch. */
struct links *links_open(TALLOC_CTX *owner, const struct config *config, struct leader *leader);
/* Blocks, and fills in the errand's result. Any number of threads may do so at once. */
void links_perform(const struct links *links, struct errand *errand);
