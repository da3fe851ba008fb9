#include "policies/policy.h"

extern const struct policy backlog_policy, adaptive_policy;

const struct policy *const policies[] = { &backlog_policy, &adaptive_policy };
const size_t policy_count = COUNT_OF(policies);
