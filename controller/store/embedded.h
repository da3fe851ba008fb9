/* A private Postgres in a folder, on a Unix socket. It runs for as long as any gpuscale process holds it. */
#pragma once

#include "common/arena.h"
#include "common/error.h"

/* Makes the folder if need be. When the last holder's `owner` is freed, the server stops. */
bool embedded_hold(TALLOC_CTX *owner, const char *folder, struct error *err);
/* Creates and starts the server, unless it runs. The folder must be held. */
bool embedded_start(const char *folder, struct error *err);
bool embedded_exists(const char *folder);
char *embedded_conninfo(TALLOC_CTX *arena, const char *folder);
