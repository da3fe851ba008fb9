#pragma once

#include "providers/provider.h"

bool paperspace_rehearse(void *cloud, TALLOC_CTX *arena, const struct create_request *request, struct error *err);
