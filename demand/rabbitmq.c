/* Demand as the messages in RabbitMQ's queues, by its management API. */
#include "common/clock.h"
#include "common/duration.h"
#include "common/secret.h"
#include "common/text.h"
#include "demand/api.h"
#include "demand/reading.h"

/* Queues report their counts every five seconds, and the API may then serve them from a cache. */
#define STATISTICS_LAG_MS SECONDS(10)

struct rabbitmq_settings {
    const char *url;
    const char *user;
    struct secret password;
    const char *ca_file;
    const char *vhost;
    struct strings queues;
    enum { MISSING_IS_UNKNOWN, MISSING_IS_ZERO } missing;
};

#define RABBITMQ_FIELD(member) OPTION_FIELD(struct rabbitmq_settings, member)

static const struct option_spec rabbitmq_options[] = {
    { RABBITMQ_FIELD(url), .type = OPTION_URL, .required = true,
      .doc = "The address of the management plugin, usually on port 15672. Not the AMQP address." },
    { RABBITMQ_FIELD(user), .type = OPTION_STRING, .required = true,
      .doc = "A user with the tag `monitoring` and a permission, however narrow, on the virtual host." },
    { RABBITMQ_FIELD(password), .type = OPTION_SECRET, .required = true, .doc = "That user's password." },
    { RABBITMQ_FIELD(ca_file), .type = OPTION_PATH, .doc = CA_FILE_DOC },
    { RABBITMQ_FIELD(vhost), .type = OPTION_STRING, .fallback = "/", .doc = "The virtual host, not percent-encoded." },
    { RABBITMQ_FIELD(queues), .type = OPTION_STRINGS, .required = true, .doc = "The queues, whose counts add up." },
    { RABBITMQ_FIELD(missing), OPTION_CHOICES("unknown", "zero"), .fallback = "unknown",
      .doc = "How a queue that does not exist reads. RabbitMQ answers the same for a misspelt queue or virtual host." },
    { 0 },
};

static bool rabbitmq_check(const void *settings, struct error *err)
{
    const struct rabbitmq_settings *rabbitmq = settings;

    return queues_check(&rabbitmq->queues, err);
}

static bool take_count(TALLOC_CTX *arena, const cJSON *queue, const char *name, int64_t *out, struct error *err)
{
    const cJSON *count = json_member(queue, name);

    if (!count)
        return error_set(err, ERR_UNKNOWN_OUTCOME, "RabbitMQ has no counts: the queue is new, or statistics are off");
    return count_parse(name, json_print(arena, count), out, err);
}

static bool count_queue(const struct api *api, TALLOC_CTX *arena, const struct rabbitmq_settings *settings,
                        const char *queue, struct demand_reading *out, struct error *err)
{
    const char *path = arena_printf(arena, "/api/queues/%s/%s?columns=messages_ready,messages_unacknowledged",
                                    http_escape(arena, settings->vhost), http_escape(arena, queue));
    struct api_reply reply;
    int64_t ready = 0, unacknowledged = 0;

    if (!api_get(api, arena, path, &reply, err))
        return false;
    if (reply.status == 404 && text_equal(json_string(reply.body, "error"), "Object Not Found")) {
        if (settings->missing == MISSING_IS_UNKNOWN)
            return error_set(err, ERR_NOT_FOUND, "it does not exist in virtual host %s", settings->vhost);
        reading_note(out, arena, "queue %s does not exist yet", queue);
        return true;
    }
    if (reply.status != 200)
        return error_set(err, ERR_UNKNOWN_OUTCOME, "HTTP %ld: %s", reply.status,
                         text_or(json_string(reply.body, "reason"), "no reason given"));
    if (!take_count(arena, reply.body, "messages_ready", &ready, err) ||
        !take_count(arena, reply.body, "messages_unacknowledged", &unacknowledged, err))
        return false;
    reading_add(out, ready, unacknowledged);
    return true;
}

static bool rabbitmq_read(void *source, TALLOC_CTX *arena, struct demand_reading *out, struct error *err)
{
    const struct demand_setup *setup = source;
    const struct rabbitmq_settings *settings = setup->settings;
    const struct api api = {
        .http = setup->http,
        .deadline_ms = clock_monotonic_ms() + setup->timeout_ms,
        .request = { .url = settings->url,
                     .user = settings->user,
                     .password = secret_read(arena, settings->password, err),
                     .ca_file = settings->ca_file },
    };

    if (!api.request.password)
        return false;
    *out = (struct demand_reading){ .prefetched = true, .lag_ms = STATISTICS_LAG_MS };
    ARRAY_EACH(queue, &settings->queues)
        if (!count_queue(&api, arena, settings, *queue, out, err))
            return error_wrap(err, "queue %s", *queue);
    return true;
}

const struct demand_source rabbitmq_source = {
    .name = "rabbitmq",
    .doc = "Ready and unacknowledged messages in RabbitMQ.",
    .options = rabbitmq_options,
    .settings_size = sizeof(struct rabbitmq_settings),
    .check = rabbitmq_check,
    .open = stateless_open,
    .read = rabbitmq_read,
};
