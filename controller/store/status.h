#pragma once

#include "common/json.h"
#include "common/pg.h"

/* What `status --json` prints: the leader's latest report, with the machines and listeners as they are now. It only
 * selects. NULL on failure, after which the connection must be closed. */
cJSON *store_status(struct pg *pg, TALLOC_CTX *arena, struct error *err);
