#pragma once

#include "controller/config/config.h"
#include "controller/config/reader.h"

/* Appends the pool that `group` describes, with its sources and targets. Providers are loaded by then. */
void pool_load(const struct reader *reader, const config_setting_t *group, struct config *config);
