#include "controller/planner/watch.h"

#include <inttypes.h>

#include "common/duration.h"
#include "common/number.h"
#include "common/text.h"
#include "controller/planner/conditions.h"
#include "controller/planner/member.h"
#include "controller/planner/rests.h"

/* The next listing could tell us something about it. */
static bool is_changing(const struct machine *machine)
{
    if (machine->state == MACHINE_GONE || machine_is_unsent(machine))
        return false;
    return machine->state == MACHINE_RELEASING || machine->missed_at ||
           (machine_is_present(machine) && !machine->running_at);
}

static void report_foreign(struct pass *pass, const char *subject, const struct instances *listing)
{
    const struct instance *example = NULL;
    int64_t count = 0;

    ARRAY_EACH(instance, listing)
        if (instance->state != INSTANCE_GONE && instance_is_foreign(&pass->snapshot->installation, instance)) {
            example = instance;
            count++;
        }
    if (example)
        condition_raise(pass, EVENT_MACHINE_FOREIGN, subject,
                        pass_text(pass,
                                  "%" PRId64 " machine%s of cluster %s %s to another installation, such as %s to %s",
                                  count, plural(count), pass->config->cluster, count == 1 ? "belongs" : "belong",
                                  example->name, example->installation),
                        0);
}

static void report_stuck(struct pass *pass, const char *subject, struct member *member)
{
    const struct machine *machine = &member->machine;
    const char *reason =
        machine->trouble
            ? pass_text(pass, "%s still costs money, as its release failed: %s", machine->name, machine->trouble)
            : pass_text(pass, "%s still costs money, as no listing has confirmed its release after %s", machine->name,
                        duration_format(pass->now - machine->changed_at).text);

    if (!roster_is_blocked(member->roster, CAUSE_RELEASE))
        roster_block(pass, member->roster, CAUSE_RELEASE, reason);
    condition_raise(pass, EVENT_PROVIDER_FAILING, subject, reason, member->provider->refresh_ms / 3);
}

void watch_provider(struct pass *pass, const struct provider_config *provider)
{
    const struct provider_view *view = &pass->snapshot->providers[provider->index];
    struct provider_plan *plan = &pass->plan.providers[provider->index];
    const char *subject = pass_text(pass, "provider %s", provider->name);
    int64_t changed_at = 0;

    ARRAY_EACH(each, &pass->members) {
        struct member *member = *each;
        const struct machine *machine = &member->machine;

        if (member->provider != provider)
            continue;
        if (is_changing(machine))
            changed_at =
                max_of(changed_at, max_of(max_of(machine->changed_at, machine->requested_at), machine->missed_at));
        plan->quota_freed |= member->was && machine_is_present(member->was) && !machine_is_present(machine);
        if ((machine->state == MACHINE_RELEASING && machine->trouble) || member_release_is_overdue(pass, member))
            report_stuck(pass, subject, member);
    }
    plan->list_every_ms = clamp((pass->now - changed_at) / 2, provider->refresh_ms / 30, provider->refresh_ms);
    if (view->failure)
        condition_raise(pass, EVENT_PROVIDER_FAILING, subject,
                        pass_text(pass, "its machines cannot be listed: %s", view->failure), provider->refresh_ms);
    if (view->listing_is_new && condition_has_lifted(pass, EVENT_PROVIDER_FAILING, subject))
        rests_cut_short(pass, provider, CAUSE_PROVIDER);
    if (view->listing)
        report_foreign(pass, subject, view->listing);
}

static void report_stranded(struct pass *pass, struct roster *roster)
{
    ARRAY_EACH(member, &roster->members) {
        const struct machine *machine = &(*member)->machine;

        if ((*member)->provider || machine->state == MACHINE_GONE)
            continue;

        const char *reason = pass_text(pass, "%s cannot be released, as the configuration has no provider %s (%s)",
                                       machine->name, machine->provider, text_or(machine->scope, "?"));

        roster_block(pass, roster, CAUSE_RELEASE, reason);
        condition_raise_in(pass, roster, EVENT_MACHINE_STRANDED, reason, 0);
        return;
    }
}

static void note_missing_slots(struct pass *pass, struct roster *roster)
{
    ARRAY_EACH(each, &roster->members) {
        const struct member *member = *each;
        const struct machine *machine = &member->machine;
        int64_t slots = member->crew.slots;

        if (machine->state == MACHINE_READY && slots && slots < machine->slots &&
            !member_awaits_workers(pass, member)) {
            roster_note(pass, roster,
                        pass_text(pass, "the workers of %s offer %" PRId64 " slot%s, and its target says %" PRId64,
                                  machine->name, slots, plural(slots), machine->slots));
            return;
        }
    }
}

static void tell_if_online(struct pass *pass, struct roster *roster)
{
    const char *name = roster->pool->name;
    const struct machine *ready = NULL;
    bool any_present = false;

    ARRAY_EACH(member, &roster->members) {
        any_present |= machine_is_present(&(*member)->machine);
        if ((*member)->machine.state == MACHINE_READY)
            ready = &(*member)->machine;
    }
    if (ready && !roster->record.online)
        pass_event(pass, EVENT_POOL_ONLINE, name, NULL,
                   pass_text(pass, "pool %s is online: %s is ready on %s", name, ready->name, ready->provider));
    if (!any_present && roster->record.online)
        pass_event(pass, EVENT_POOL_OFFLINE, name, NULL,
                   pass_text(pass, "pool %s is offline: its last machine is gone or stopped", name));
    roster->record.online = ready || (roster->record.online && any_present);
}

void watch_pool(struct pass *pass, struct roster *roster)
{
    report_stranded(pass, roster);
    if (roster->plan.waiting && !roster->plan.blocked.count && !roster->plan.actions.count)
        roster_note(pass, roster,
                    roster_awaits_machines(roster)
                        ? "machines are on their way for the work that waits"
                        : "there is room for the work that waits, and no worker has taken it yet");
    note_missing_slots(pass, roster);
    tell_if_online(pass, roster);
}
