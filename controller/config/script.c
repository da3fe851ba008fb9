#include "controller/config/script.h"

#include <inttypes.h>
#include <string.h>

#include "common/file.h"
#include "common/text.h"

enum { LONGEST_PLACEHOLDER = 1024 };

const char *script_load(const struct reader *reader, const config_setting_t *group, const char *value)
{
    if (!value)
        return NULL;

    const char *path = text_after(value, "file:");
    struct error err;
    char *script =
        path ? file_read(reader->arena, reader_path(reader, path), KIB(256), &err) : arena_strdup(reader->arena, value);

    if (!script) {
        problems_add(reader->problems, reader_line(group, "startup_script"), "startup_script: %s", err.text);
        return NULL;
    }

    char *out = script;

    for (const char *in = script; *in; in++)
        if (!text_after(in, "\r\n"))
            *out++ = *in;
    *out = '\0';
    return script;
}

void script_append_word(char **script, const char *word)
{
    arena_append(script, "'");
    for (const char *quote; (quote = strchr(word, '\'')); word = quote + 1)
        arena_append(script, "%.*s'\\''", (int)(quote - word), word);
    arena_append(script, "%s'", word);
}

static const char *secret_for(TALLOC_CTX *arena, const char *key, const struct script_values *values, struct error *err)
{
    const char *path = text_after(key, "file:");
    struct secret secret = { path && *path != '/' ? arena_printf(arena, "file:%s/%s", values->folder, path) : key };

    return text_equal(key, "database") ? values->database : secret_read(arena, secret, err);
}

char *script_fill(TALLOC_CTX *arena, const char *script, const struct script_values *values, struct strings *secrets,
                  struct error *err)
{
    char *filled = arena_strdup(arena, "");

    for (const char *open; (open = strstr(script, "{{"));) {
        const char *close = memmem(open, strnlen(open, LONGEST_PLACEHOLDER), "}}", 2);
        char *key = arena_strndup(arena, open + 2, close ? (size_t)(close - open - 2) : 0);

        text_flatten(key);
        arena_append(&filled, "%.*s", (int)(open - script), script);
        script = close ? close + 2 : open;
        if (text_equal(key, "machine") || text_equal(key, "pool")) {
            arena_append(&filled, "%s", text_equal(key, "pool") ? values->pool : values->machine);
        } else if (text_equal(key, "slots")) {
            arena_append(&filled, "%" PRId64, values->slots);
        } else if (text_equal(key, "database") || text_after(key, "env:") || text_after(key, "file:")) {
            const char *secret = secret_for(arena, key, values, err);

            if (!secret)
                return NULL;
            *ARRAY_PUSH(arena, secrets) = secret;
            script_append_word(&filled, secret);
        } else {
            arena_append(&filled, "{");
            script = open + 1;
        }
        talloc_free(key);
    }
    arena_append(&filled, "%s", script);
    return filled;
}
