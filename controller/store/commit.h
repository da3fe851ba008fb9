#pragma once

#include "common/pg.h"
#include "controller/planner/plan.h"

/* Stores the plan in one transaction, and queues again the jobs whose leases have run out. ERR_DENIED means that the
 * snapshot's epoch is over. After any failure the connection must be closed. */
bool store_commit(struct pg *pg, const struct config *config, const struct snapshot *snapshot, const struct plan *plan,
                  bool *out_requeued, struct error *err);
