/* A slot for everything that runs, and one for every `backlog_per_slot` that wait. */
#include <inttypes.h>
#include <math.h>

#include "policies/policy.h"

static struct policy_decision backlog_decide(TALLOC_CTX *arena, const struct policy_input *input)
{
    double per_slot = input->settings->backlog_per_slot;
    char *reason = arena_printf(arena, "%" PRId64 " running + %" PRId64 " waiting", input->running, input->waiting);

    if (per_slot != 1)
        arena_append(&reason, " / %g per slot", per_slot);
    return (struct policy_decision){
        .slots = input->running + (int64_t)ceil((double)input->waiting / per_slot),
        .idle_grace_ms = input->settings->idle_grace_ms,
        .reason = reason,
    };
}

const struct policy backlog_policy = { .name = "backlog", .decide = backlog_decide };
