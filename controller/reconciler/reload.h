#pragma once

#include "controller/config/config.h"

/* Reads the file of `current` again, into `arena`. NULL if it has a mistake, changes what only a restart can, or
 * would strand machines. */
const struct config *reload_config(TALLOC_CTX *arena, const struct config *current, struct error *err);
