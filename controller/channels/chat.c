#include "controller/channels/chat.h"

#include <string.h>

#include "common/text.h"

enum { MOST_LISTED = 5, DISCORD_LONGEST = 2000, DISCORD_SUPPRESS_EMBEDS = 1 << 2 };

cJSON *chat_slack(TALLOC_CTX *arena, const struct alert *alert)
{
    cJSON *json = json_object_new(arena);
    char *escaped = arena_strdup(arena, "");

    for (const char *text = alert_text(arena, alert, MOST_LISTED, "\n"); *text; text++)
        if (strchr("&<>", *text))
            arena_append(&escaped, "&%s;", *text == '&' ? "amp" : *text == '<' ? "lt" : "gt");
        else
            arena_append(&escaped, "%c", *text);
    json_add_string(json, "text", escaped);
    cJSON_AddFalseToObject(json, "mrkdwn");
    cJSON_AddFalseToObject(json, "unfurl_links");
    return json;
}

cJSON *chat_discord(TALLOC_CTX *arena, const struct alert *alert)
{
    cJSON *json = json_object_new(arena);
    char *escaped = arena_strdup(arena, "");

    for (const char *text = alert_text(arena, alert, MOST_LISTED, "\n"); *text; text++)
        arena_append(&escaped, "%s%c", strchr("\\*_~`|<>[]#", *text) ? "\\" : "", *text);
    escaped[text_fit(escaped, DISCORD_LONGEST)] = '\0';
    json_add_string(json, "content", escaped);
    cJSON_AddArrayToObject(cJSON_AddObjectToObject(json, "allowed_mentions"), "parse");
    json_add_integer(json, "flags", DISCORD_SUPPRESS_EMBEDS);
    return json;
}
