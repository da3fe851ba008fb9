#include "controller/alerts/ping.h"

#include "common/duration.h"
#include "controller/channels/request.h"

static struct receipt call(const struct channel *channel, const struct alert *none)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    struct receipt receipt = { 0 };
    struct http_request request = { .url = secret_read(arena, *(const struct secret *)channel->settings,
                                                       &receipt.trouble) };

    (void)none;
    return request.url ? request_send(&request, SECONDS(10)) : receipt;
}

void ping_collect(struct ping *ping)
{
    struct receipt receipt;

    if (!delivery_collect(&ping->delivery, &receipt))
        return;
    if (!receipt.delivered && !ping->failing)
        log_warning("ping_url cannot be called: %s", receipt.trouble.text);
    ping->failing = !receipt.delivered;
}

void ping_step(struct ping *ping, TALLOC_CTX *owner, const struct config *config, int64_t healthy_at_ms, int wake)
{
    static const struct channel_type type = { .send = call };
    int64_t due_at_ms = ping->sent_at_ms ? ping->sent_at_ms + config->ping_interval_ms : 1;

    if (ping->delivery || !config->ping_url.source || healthy_at_ms < due_at_ms)
        return;
    ping->sent_at_ms = healthy_at_ms;
    ping->channel = (struct channel){ .type = &type, .settings = &config->ping_url };
    ping->delivery = delivery_start(owner, config, &ping->channel, NULL, wake);
}
