/* A local machine's folder. Its keeper writes the record there, and holds the lock for as long as it lives.
 * No process id is ever stored: the kernel says who holds the lock, so a reused id cannot mislead us. */
#pragma once

#include <sys/types.h>

#include "providers/provider.h"

/* Takes the lock until this process ends. ERR_THROTTLED if another holds it. */
bool record_lock(const char *folder, struct error *err);
/* The process that holds the lock, or 0 if none does. */
bool record_keeper(const char *folder, pid_t *out, struct error *err);

/* True from the moment that the machine is made until its folder is removed, long after it has gone. */
bool record_exists(const char *folder);
/* Both deal with state, installation, pool, detail and failure, and no other member. */
bool record_write(const char *folder, const struct instance *machine, struct error *err);
bool record_read(TALLOC_CTX *arena, const char *folder, struct instance *out, struct error *err);
