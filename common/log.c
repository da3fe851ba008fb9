#include "common/log.h"

#include <stdarg.h>

#include "common/clock.h"
#include "common/json.h"
#include "common/text.h"

enum { LONGEST_MESSAGE = 2048 };

static const struct {
    const char *name;
    enum colour colour;
} levels[] = {
    [LOG_LEVEL_INFO] = { "info", COLOUR_PLAIN },
    [LOG_LEVEL_WARNING] = { "warning", COLOUR_YELLOW },
    [LOG_LEVEL_ERROR] = { "error", COLOUR_RED },
};

static bool as_json;

const char *log_level_name(enum log_level level)
{
    return levels[level].name;
}

enum colour log_level_colour(enum log_level level)
{
    return levels[level].colour;
}

void log_as_json(void)
{
    as_json = true;
}

static void put_json(const struct log_entry *entry)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    cJSON *line = json_object_new(arena);

    json_add_time(line, "at", clock_wall_ms());
    json_add_string(line, "severity", log_level_name(entry->level));
    json_add_string(line, "name", entry->name);
    json_add_string(line, "pool", entry->pool);
    json_add_string(line, "machine", entry->machine);
    json_add_string(line, "message", entry->message);
    fprintf(stderr, "%s\n", json_print(arena, line));
}

static void put_text(const struct log_entry *entry)
{
    fprintf(stderr, "%s %s%-7s%s %s%s%s\n", timestamp_format(clock_wall_ms()).text,
            colour_code(stderr, log_level_colour(entry->level)), log_level_name(entry->level),
            colour_code(stderr, COLOUR_PLAIN), text_or(entry->name, ""), entry->name ? ": " : "", entry->message);
}

void log_put(struct log_entry entry)
{
    char message[LONGEST_MESSAGE];

    snprintf(message, sizeof message, "%s", entry.message);
    text_flatten(message);
    entry.message = message;
    if (as_json)
        put_json(&entry);
    else
        put_text(&entry);
}

void log_write(enum log_level level, const char *format, ...)
{
    char message[LONGEST_MESSAGE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    log_put((struct log_entry){ .level = level, .message = message });
}
