#include "controller/channels/alert.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/random.h"
#include "common/text.h"
#include "controller/events/event.h"

struct alert *alert_new(TALLOC_CTX *owner, const char *name, const char *message)
{
    struct alert *alert = ARENA_NEW(owner, struct alert);

    *alert = (struct alert){
        .id = random_uuid(alert),
        .name = name,
        .phase = event_phase_names[PHASE_ONCE],
        .severity = log_level_name(LOG_LEVEL_INFO),
        .count = 1,
    };
    *ARRAY_PUSH(alert, &alert->occurrences) =
        (struct occurrence){ .at = clock_wall_ms(), .message = arena_strdup(alert, message) };
    return alert;
}

static char *flattened(TALLOC_CTX *arena, const char *text)
{
    char *line = arena_strdup(arena, text);

    text_flatten(line);
    return line;
}

static const char *summary(TALLOC_CTX *arena, const struct alert *alert)
{
    return alert->count == 1 ? alert->occurrences.items[0].message
                             : arena_printf(arena, "%" PRId64 " times in pool %s", alert->count, alert->pool);
}

char *alert_headline(TALLOC_CTX *arena, const struct alert *alert)
{
    bool is_sequel = text_equal(alert->phase, event_phase_names[PHASE_CONTINUES]) ||
                     text_equal(alert->phase, event_phase_names[PHASE_ENDED]);

    return flattened(arena,
                     arena_printf(arena, "[%s] %s %s: %s", alert->cluster, is_sequel ? alert->phase : alert->severity,
                                  alert->name, summary(arena, alert)));
}

char *alert_text(TALLOC_CTX *arena, const struct alert *alert, size_t most_listed, const char *newline)
{
    char *text = arena_strdup(arena, alert_headline(arena, alert));
    size_t listed = 0;

    for (; alert->count > 1 && listed < most_listed && listed < alert->occurrences.count; listed++)
        arena_append(&text, "%s%s", newline, flattened(arena, alert->occurrences.items[listed].message));
    if (listed && (int64_t)listed < alert->count)
        arena_append(&text, "%sand %" PRId64 " more", newline, alert->count - (int64_t)listed);
    if (alert->advice)
        arena_append(&text, "%s%s", newline, alert->advice);
    return text;
}

cJSON *alert_json(TALLOC_CTX *arena, const struct alert *alert)
{
    cJSON *json = json_object_new(arena);

    json_add_string(json, "type", alert->name);
    json_add_time(json, "timestamp", alert->occurrences.items[0].at);

    cJSON *data = cJSON_AddObjectToObject(json, "data");

    json_add_string(data, "id", alert->id);
    json_add_string(data, "cluster", alert->cluster);
    json_add_string(data, "phase", alert->phase);
    json_add_string(data, "severity", alert->severity);
    json_add_string(data, "pool", alert->pool);
    json_add_string(data, "message", summary(arena, alert));
    json_add_string(data, "advice", alert->advice);
    json_add_integer(data, "count", alert->count);

    cJSON *events = cJSON_AddArrayToObject(data, "events");

    ARRAY_EACH(occurrence, &alert->occurrences) {
        cJSON *event = json_append_object(events);

        json_add_time(event, "at", occurrence->at);
        json_add_string(event, "machine", occurrence->machine);
        json_add_string(event, "message", occurrence->message);
    }
    return json;
}
