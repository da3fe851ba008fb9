/* A time zone as a table, so that using it needs neither the environment nor a file. */
#pragma once

#include <stdint.h>

#include "common/array.h"
#include "common/error.h"

struct era {
    int64_t begins_at;
    int64_t offset_ms; /* local time less UTC */
};

/* In order, and never empty. Exact from 2000 to 2100. */
struct zone {
    ARRAY(struct era);
};

/* From the system's tzdata, by an IANA name such as "Europe/Berlin". */
bool zone_load(TALLOC_CTX *arena, const char *name, struct zone *out, struct error *err);

/* The first moment at which the zone's clocks show `local_ms` or later: they skip some times, and show some twice. */
int64_t zone_moment(const struct zone *zone, int64_t local_ms);
