#pragma once

#include "providers/provider.h"

bool gcp_quotas(void *cloud, TALLOC_CTX *arena, const struct target_specs *targets, struct quota_report *out,
                struct error *err);
