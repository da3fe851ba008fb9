/* A keeper is to a local machine what init is to a VM. It runs the machine's command and inherits whatever that
 * orphans, so nothing can slip away by forking or starting a session. It ends when all of them have. */
#pragma once

#include "providers/provider.h"

#define KEEPER_SCRIPT "script"   /* in the machine's folder; removed when the machine ends, as it may hold secrets */
enum { KEEPER_GRACE_MS = 2000 }; /* between SIGTERM and SIGKILL */

struct keeper_spec {
    const char *folder; /* exists */
    const char *installation, *pool;
    int64_t boot_delay_ms;
    struct strings command, environment;
};

/* Leaves no child of ours. However often it is called for a folder, the command runs at most once. */
bool keeper_start(TALLOC_CTX *arena, const struct keeper_spec *spec, int64_t timeout_ms, struct error *err);
/* Has the keeper, if there is one, end the machine, and gives it a moment to do so. */
bool keeper_stop(const char *folder, struct error *err);
