/* An operator's say on whose machines are whose. Each begins a new epoch, so the leader starts from new listings. */
#pragma once

#include "common/pg.h"

/* This database, though a copy or made under another cluster's name, is the one that manages its machines. Refused
 * if machines that bear the old name are left, since no listing would show them any more. */
bool store_adopt_database(struct pg *pg, const char *cluster, struct error *err);
/* Machines that bear this installation's id are ours too. */
bool store_adopt_installation(struct pg *pg, const char *installation, struct error *err);
/* This database is a new installation, which knows nothing of the machines and listeners that it had on record.
 * Refused unless it is a copy or another cluster's. After a failure the connection must be closed. */
bool store_start_afresh(struct pg *pg, const char *cluster, struct error *err);
