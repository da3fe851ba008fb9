#include "controller/planner/outcomes.h"

#include "controller/planner/member.h"
#include "controller/planner/rests.h"

enum { TRIES_WHEN_UNREACHABLE = 3, TRIES_TO_PARK = 3 };

/* Whether the same launch is worth another try, rather than the next target. */
static bool is_transient(const struct pass *pass, const struct member *member, const struct error *failure)
{
    const struct machine *machine = &member->machine;

    if (failure->cls == ERR_THROTTLED)
        return pass->now < machine->changed_at + member->roster->pool->boot_timeout_ms;
    return failure->cls == ERR_UNREACHABLE && machine->tries < TRIES_WHEN_UNREACHABLE;
}

static void launch_failed(struct pass *pass, struct member *member, const struct error *failure)
{
    struct machine *machine = &member->machine;

    machine->trouble = failure->text;
    if (failure->cls == ERR_UNKNOWN_OUTCOME) {
        if (machine->sends == 1)
            machine->tries = 1; /* the resends get all their tries */
        return;
    }

    /* This call made nothing. An earlier one still may have. */
    machine->sends--;
    machine->tries -= failure->cls == ERR_THROTTLED; /* its lane paces the next try */
    if (machine->state == MACHINE_DRAINING && !machine->sends && !machine->id)
        machine_move(machine, ON_ENDED, failure->text, pass->now);
    if (machine->state != MACHINE_REQUESTED || is_transient(pass, member, failure))
        return;
    rest_after_refusal(pass, member, failure);
    if (!machine->sends)
        member_abandon(pass, member, failure->text);
}

static void release_ended(struct member *member, const struct error *failure)
{
    struct machine *machine = &member->machine;

    machine->trouble = failure ? failure->text : NULL;
    if (!failure)
        return;
    machine->sends--;
    /* Some machines cannot be stopped. Parking is a saving, never worth leaving one running for. */
    if (!machine->borrowed &&
        (failure->cls == ERR_UNSUPPORTED || failure->cls == ERR_INVALID || machine->tries >= TRIES_TO_PARK))
        machine->parking = false;
}

void outcomes_apply(struct pass *pass)
{
    ARRAY_EACH(outcome, &pass->snapshot->outcomes) {
        struct member *member = pass_member(pass, outcome->machine);

        /* A promoted standby may lack the commit that counted the call. */
        if (!member || (outcome->failure && !member->machine.sends))
            continue;
        member->machine.acted_at = pass->now;
        if (outcome->kind == CALL_STOP || outcome->kind == CALL_DESTROY) {
            release_ended(member, outcome->failure);
        } else if (outcome->failure) {
            launch_failed(pass, member, outcome->failure);
        } else {
            if (!member->machine.id)
                member->machine.id = outcome->id;
            member_accept(pass, member);
        }
    }
}
