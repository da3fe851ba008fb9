#include <stdlib.h>

#include "common/text.h"
#include "controller/cli/command.h"
#include "controller/cli/output.h"

static bool try_channel(const struct invocation *invocation, const struct channel *channel, cJSON *results)
{
    struct alert *alert = alert_new(invocation->arena, "alerts.test",
                                    arena_printf(invocation->arena, "channel %s works \u2713", channel->name));

    alert->cluster = invocation->config->cluster;

    struct receipt receipt = channel->type->send(channel, alert);
    bool ok = !receipt.trouble.text[0];
    const char *message =
        ok ? "delivered"
           : arena_printf(alert, "%s%s", receipt.delivered ? "delivered only to some: " : "", receipt.trouble.text);
    cJSON *result = json_append_object(results);

    json_add_string(result, "name", channel->name);
    json_add_string(result, "type", channel->type->name);
    cJSON_AddBoolToObject(result, "ok", ok);
    json_add_string(result, "message", message);
    if (!invocation->json)
        output_line(ok ? 4 : 0, "%s %s: %s", ok ? "ok" : "FAILED", channel->name, message);
    return ok;
}

static int run(struct invocation *invocation)
{
    const struct config *config = invocation->config;
    cJSON *document = json_object_new(invocation->arena), *results = cJSON_AddArrayToObject(document, "channels");
    struct error err;
    bool ok = true;

    if (!text_equal(invocation->operands.items[0], "test"))
        return command_misuse(invocation, "unknown action %s; did you mean test?", invocation->operands.items[0]);
    if (!config->channels.count) {
        error_set(&err, ERR_NOT_FOUND, "%s has no channel: add one to `alerts`", config->path);
        return command_fail(&err);
    }
    ARRAY_EACH(channel, &config->channels)
        ok &= try_channel(invocation, channel, results);
    cJSON_AddBoolToObject(document, "ok", ok);
    if (invocation->json)
        output_json(document);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command alerts_command = {
    .name = "alerts",
    .operands = "test",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Send a test alert to every channel",
    .doc = "Sends the alert `alerts.test` to every channel, once, and shows each result. It needs neither the\n"
           "database nor a running controller, and does not call `ping_url`.",
    .prints_json = true,
    .run = run,
};
