/* Demand as the jobs that a library keeps in Redis. */
#include <inttypes.h>

#include "common/clock.h"
#include "common/text.h"
#include "demand/redis/flavor.h"

#define REDIS_FIELD(member) OPTION_FIELD(struct redis_settings, member)

static const struct option_spec redis_options[] = {
    { REDIS_FIELD(url), .type = OPTION_SECRET, .required = true,
      .doc = "`redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, or `rediss://` for TLS." },
    { REDIS_FIELD(password), .type = OPTION_SECRET, .doc = "Replaces the URL's password, and is not percent-encoded." },
    { REDIS_FIELD(ca_file), .type = OPTION_PATH, .doc = CA_FILE_DOC },
    { REDIS_FIELD(queues), .type = OPTION_STRINGS, .required = true,
      .doc = "The queues, by the names that your application uses. Their counts add up." },
    { REDIS_FIELD(flavor), OPTION_CHOICES("list", "celery", "rq", "bullmq"), .fallback = "list",
      .doc = "The library that keeps the queues." },
    { REDIS_FIELD(prefix), .type = OPTION_STRING,
      .doc = "Celery's `global_keyprefix` or BullMQ's `prefix`, if you changed it." },
    { REDIS_FIELD(separator), .type = OPTION_STRING, .doc = "Celery's `sep`, if you changed it." },
    { REDIS_FIELD(unacked_key), .type = OPTION_STRING, .doc = "Celery's `unacked_key`, if you changed it." },
    { 0 },
};

static bool list_count(struct tally *tally, const char *queue, struct error *err)
{
    redis_queue(tally->redis, "LLEN %s", queue);

    redisReply **replies = redis_run(tally->redis, err);

    if (replies)
        reading_add(tally->reading, replies[0]->integer, 0);
    return replies != NULL;
}

static bool (*const count_queue[])(struct tally *tally, const char *queue, struct error *err) = {
    [FLAVOR_LIST] = list_count,
    [FLAVOR_CELERY] = celery_count,
    [FLAVOR_RQ] = rq_count,
    [FLAVOR_BULLMQ] = bullmq_count,
};

static bool find_address(TALLOC_CTX *arena, const struct redis_settings *settings, struct redis_address *out,
                         struct error *err)
{
    const char *url = secret_read(arena, settings->url, err);

    if (!url || !redis_address_parse(arena, url, out, err))
        return false;
    if (settings->ca_file && !out->tls)
        return error_set(err, ERR_INVALID, "ca_file needs a url that starts with rediss://");
    return true;
}

static bool redis_check(const void *settings, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *scratch = arena_new(NULL);
    const struct redis_settings *redis = settings;
    bool url_elsewhere = text_after(redis->url.source, "env:") || text_after(redis->url.source, "file:");
    struct redis_address address;

    if (redis->flavor != FLAVOR_CELERY && (redis->separator || redis->unacked_key))
        return error_set(err, ERR_INVALID, "separator and unacked_key need flavor = \"celery\"");
    if (redis->flavor != FLAVOR_CELERY && redis->flavor != FLAVOR_BULLMQ && redis->prefix)
        return error_set(err, ERR_INVALID, "prefix needs flavor = \"celery\" or \"bullmq\"");
    return queues_check(&redis->queues, err) && (url_elsewhere || find_address(scratch, redis, &address, err));
}

/* Anew for each reading, which follows a failover or a changed password with no further code. */
static struct redis *connect_to(TALLOC_CTX *owner, const struct demand_setup *setup, struct error *err)
{
    const struct redis_settings *settings = setup->settings;
    struct redis_address address;

    if (!find_address(owner, settings, &address, err))
        return NULL;
    if (settings->password.source) {
        address.password = secret_read(owner, settings->password, err);
        if (!address.password)
            return NULL;
    }
    return redis_connect(owner, &address, settings->ca_file, clock_monotonic_ms() + setup->timeout_ms, err);
}

static bool redis_read(void *source, TALLOC_CTX *arena, struct demand_reading *out, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *scratch = arena_new(NULL);
    const struct demand_setup *setup = source;
    struct tally tally = { .settings = setup->settings, .now_ms = clock_wall_ms(), .arena = arena, .reading = out };

    *out = (struct demand_reading){ 0 };
    tally.redis = connect_to(scratch, setup, err);
    if (!tally.redis)
        return false;
    ARRAY_EACH(queue, &tally.settings->queues)
        if (!count_queue[tally.settings->flavor](&tally, *queue, err))
            return error_wrap(err, "queue %s", *queue);
    if (tally.settings->flavor == FLAVOR_CELERY && !celery_count_unacked(&tally, err))
        return false;
    if (tally.not_due > 0)
        reading_note(out, arena, "%" PRId64 " job%s not due yet", tally.not_due, plural(tally.not_due));
    return true;
}

const struct demand_source redis_source = {
    .name = "redis",
    .doc = "Plain lists, or the queues of Celery, RQ or BullMQ, in Redis.",
    .options = redis_options,
    .settings_size = sizeof(struct redis_settings),
    .check = redis_check,
    .open = stateless_open,
    .read = redis_read,
};
