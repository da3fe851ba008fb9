/* Changes that a command line makes to a file before it is checked. */
#pragma once

#include <libconfig.h>

#include "controller/config/config.h"

/* False after reporting why not. */
bool amendment_apply(const struct amendment *amendment, config_setting_t *root, struct problems *problems);
