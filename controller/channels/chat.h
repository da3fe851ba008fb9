/* The bodies that chat services take. Whatever users and clouds wrote stays text: no markup, and no mention. */
#pragma once

#include "controller/channels/alert.h"

cJSON *chat_slack(TALLOC_CTX *arena, const struct alert *alert);
cJSON *chat_discord(TALLOC_CTX *arena, const struct alert *alert);
