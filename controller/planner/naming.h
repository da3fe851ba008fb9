/* Random names and tokens, drawn from the snapshot's seed so that the planner stays pure. */
#pragma once

#include "controller/planner/pass.h"

/* "<pool>-<eight letters and digits>", with '-' for '_', which not every cloud takes. */
const char *name_draw(struct pass *pass, const char *pool);
const char *token_draw(struct pass *pass);
/* The pool that name_draw would give this name to, or NULL. */
const struct pool *pool_of_name(const struct config *config, const char *name);
