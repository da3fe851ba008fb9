/* Launches and keeps a slot only where that saves more waiting than it costs. docs/policies.md has the method. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/duration.h"
#include "common/number.h"
#include "policies/adaptive/outlook.h"
#include "policies/policy.h"

static const int64_t PRESUMED_BOOT_MS = MINUTES(2);

/* While nothing changes, the outlook is renewed at growing intervals. That it holds still between them is what makes
 * a decision independent of when passes happen to come. */
struct review {
    int64_t last_ms, next_ms;
};

static struct review review_after(int64_t quiet_ms, int64_t boot_ms)
{
    int64_t shortest_ms = divide_up(boot_ms, 24);
    struct review review = { 0, shortest_ms };

    while (review.next_ms <= quiet_ms)
        review = (struct review){ review.next_ms, review.next_ms + max_of(shortest_ms, review.next_ms / 4) };
    return review;
}

/* In slots. Each but the last includes the running ones. */
struct tally {
    int64_t for_work;   /* for the jobs that are here */
    int64_t to_launch;  /* for those, or for the ones to come */
    int64_t to_keep;    /* likewise, where a slot is there already */
    int64_t long_lived; /* what long runs take or will take */
};

static struct tally count_slots(const struct outlook *outlook, const struct policy_input *input)
{
    double unreached = fmax((double)input->waiting - outlook_reachable(outlook), 0);
    double long_waiting = (double)input->waiting * (1 - runs_brief_share(&outlook->experience->runs));
    struct tally tally = {
        .for_work = input->running + (int64_t)ceil(unreached / outlook_sharing(outlook)),
        .long_lived = max_of(input->running - outlook_passing(outlook), 0) + (int64_t)long_waiting,
    };

    tally.to_launch = max_of(tally.for_work, tally.long_lived + outlook_worth_launching(outlook));
    tally.to_keep = tally.long_lived + outlook_worth_keeping(outlook);
    return tally;
}

/* A slot that is lacking costs its boot, and a job's wait for about half of it: others end or arrive meanwhile. */
static struct hold find_hold(struct experience *experience, const struct outlook *outlook,
                             const struct policy_input *input, const struct tally *tally, int64_t now)
{
    int64_t miss_ms = (int64_t)ceil(1000 * outlook->boot_s * (1 + outlook->wait_cost / 2));
    int64_t reached = input->running + (int64_t)((double)input->waiting / outlook_sharing(outlook));

    if (input->is_complete)
        levels_note(&experience->levels, reached, tally->to_keep, now, miss_ms);
    return levels_hold(&experience->levels, now, miss_ms);
}

static const char *explain(TALLOC_CTX *arena, const struct outlook *outlook, const struct policy_input *input,
                           const struct tally *tally, struct hold hold)
{
    char *reason = arena_printf(arena, "%" PRId64 " running + %" PRId64 " waiting", input->running, input->waiting);
    int64_t spared = input->running + input->waiting - tally->to_launch;

    if (spared > 0)
        arena_append(&reason, " - %" PRId64 " that a slot will reach for less than a launch costs", spared);
    else if (spared < 0)
        arena_append(&reason, " + %" PRId64 " for jobs to come", -spared);
    if (hold.slots > max_of(tally->to_launch, tally->to_keep))
        arena_append(&reason, "; up to %" PRId64 " are kept, as demand has been coming back to that", hold.slots);
    else if (tally->to_keep > tally->to_launch)
        arena_append(&reason, "; up to %" PRId64 " are kept, as a job is expected in %s", tally->to_keep,
                     duration_format(SECONDS(fmin(ceil(1 / outlook_rate(outlook)), 1e9))).text);
    return reason;
}

static struct policy_decision adaptive_decide(TALLOC_CTX *arena, const struct policy_input *input)
{
    struct experience before, experience;

    experience_load(&before, input->learned);
    experience = before;

    int64_t now = max_of(input->now, before.changed_at), boot_ms = input->boot_ms ? input->boot_ms : PRESUMED_BOOT_MS;
    double boot_s = (double)boot_ms / 1000;

    if (input->is_complete)
        experience_observe(&experience, input->waiting, input->running, now, boot_s);

    struct review review = review_after(now - experience.changed_at, boot_ms);
    struct outlook outlook = { &experience, review.last_ms, boot_s, input->settings->wait_cost };
    struct tally tally = count_slots(&outlook, input);
    struct hold hold = find_hold(&experience, &outlook, input, &tally, now);
    int64_t review_at = experience.changed_at + review.next_ms;
    bool may_change = input->waiting || max_of(tally.to_keep, tally.to_launch) > tally.long_lived;
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c): it is stored as bytes */
    bool has_learned = memcmp(&experience, &before, sizeof before) != 0;

    return (struct policy_decision){
        .slots = tally.to_launch,
        .kept_slots = max_of(tally.to_keep, hold.slots),
        .idle_grace_ms = input->settings->idle_grace_ms,
        .reason = explain(arena, &outlook, input, &tally, hold),
        .wake_at = may_change && (!hold.until || review_at < hold.until) ? review_at : hold.until,
        .learned = has_learned ? experience_save(arena, &experience) : NULL,
    };
}

const struct policy adaptive_policy = { .name = "adaptive", .learns_idle_time = true, .decide = adaptive_decide };
