/* The main thread: it alone talks to the database, and it starts and ends the others. */
#pragma once

#include "worker/options.h"

/* Works until it is drained or gets SIGTERM, SIGINT or SIGHUP. Fails if the database will not have it at all,
 * or when the dead-man switch has fired. */
bool worker_run(const struct options *options, struct error *err);
