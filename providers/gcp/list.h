#pragma once

#include "providers/provider.h"

bool gcp_list(void *cloud, TALLOC_CTX *arena, const struct survey *survey, struct instances *out, struct error *err);
