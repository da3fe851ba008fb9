/* The demo's queue and fleet at one moment. */
#pragma once

#include "common/pg.h"

struct scene {
    int64_t leader; /* the process id of the latest to be elected; 0 before the first */
    int64_t waiting, running, done, attempts;
    int64_t booting, busy, idle, leaving; /* machines now */
    int64_t launched, booted;             /* machines ever */
    int64_t least_idle_ms;                /* the shortest that any machine was idle before it drained */
};

/* Fails as well if a controller has reported something amiss. */
bool scene_read(struct pg *pg, struct scene *out, struct error *err);
int64_t scene_machines(const struct scene *scene);

/* Whether the two would be printed alike. */
bool scene_looks_like(const struct scene *a, const struct scene *b);
void scene_print(const struct scene *scene, int64_t at_ms, int64_t most_machines);
void scene_print_legend(void);
