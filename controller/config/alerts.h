#pragma once

#include "controller/config/config.h"
#include "controller/config/reader.h"

/* Fills config->channels from the section `alerts`, and checks `ping_url`. */
void alerts_load(const struct reader *reader, const config_setting_t *root, struct config *config);
