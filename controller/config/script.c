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

static bool append_secret(TALLOC_CTX *arena, char **script, const char *key, const char *folder, struct error *err)
{
    const char *path = text_after(key, "file:");
    struct secret secret = { path && *path != '/' ? arena_printf(arena, "file:%s/%s", folder, path) : key };
    const char *value = secret_read(arena, secret, err);

    if (!value)
        return error_wrap(err, "filling in the startup script");
    script_append_word(script, value);
    return true;
}

char *script_fill(TALLOC_CTX *arena, const char *script, const struct script_values *values, struct error *err)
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
        } else if (text_equal(key, "database")) {
            script_append_word(&filled, values->database);
        } else if (text_after(key, "env:") || text_after(key, "file:")) {
            if (!append_secret(arena, &filled, key, values->folder, err))
                return NULL;
        } else {
            arena_append(&filled, "{");
            script = open + 1;
        }
        talloc_free(key);
    }
    arena_append(&filled, "%s", script);
    return filled;
}
