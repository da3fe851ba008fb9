/* A trace from what the built-in queue has run. */
#pragma once

#include "common/pg.h"
#include "controller/simulator/trace.h"

/* The jobs that became due within the last `span_ms` and have run. `*boot_ms` is set if the pool has learned it. */
bool history_read(TALLOC_CTX *arena, struct pg *pg, const char *pool, int64_t span_ms, struct trace *out,
                  int64_t *boot_ms, struct error *err);
