/* A pool's floors and ceilings by the clock. */
#pragma once

#include "controller/config/config.h"
#include "controller/config/reader.h"

void schedule_load(const struct reader *reader, const config_setting_t *group, struct pool *pool);
