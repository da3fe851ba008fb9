#pragma once

#include "controller/config/config.h"
#include "controller/config/reader.h"

/* Appends the target that `group` describes to the pool, which is the last of config->pools. */
void target_load(const struct reader *reader, const config_setting_t *group, const struct config *config,
                 struct pool *pool);
/* The provider that the group's `provider` names, or NULL after reporting why not. */
const struct provider_config *provider_named_in(const struct reader *reader, const config_setting_t *group,
                                                const struct config *config);
