#include "providers/aws/profile.h"

#include <ctype.h>
#include <string.h>

#include "common/file.h"
#include "common/text.h"
#include "providers/environment.h"

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text;
}

/* The configuration file writes [profile name], though it also takes a plain [default]. */
static bool opens_profile(char *header, const char *prefix, const char *name)
{
    header[strcspn(header, "]")] = '\0';
    text_flatten(header);
    return text_equal(text_after(header, prefix), name) || (text_equal(header, name) && text_equal(name, "default"));
}

/* Not inih, which cuts section names at 49 characters: the names that single sign-on makes are often longer. */
static void parse(char *text, const char *prefix, struct profile *profile)
{
    bool inside = false;

    for (char *line; (line = strsep(&text, "\n"));) {
        line = trim(line);
        if (*line == '[') {
            inside = opens_profile(line + 1, prefix, profile->name);
            profile->exists |= inside;
        } else if (inside && strchr(line, '=')) {
            char *name = trim(strsep(&line, "="));

            for (char *letter = name; *letter; letter++)
                *letter = (char)tolower((unsigned char)*letter);
            map_put(profile->settings, name, trim(line));
        }
    }
}

static bool read_file(TALLOC_CTX *arena, const char *variable, const char *usual_path, const char *prefix,
                      struct profile *profile, struct error *err)
{
    const char *path = text_or(environment_get(arena, variable), usual_path);

    if (text_after(path, "~/"))
        path = arena_printf(arena, "%s%s", environment_home(arena), path + 1);

    char *text = text_equal(path, "/dev/null") ? arena_strdup(arena, "") : file_read(arena, path, MIB(1), err);

    if (text)
        parse(text, prefix, profile);
    return text || err->cls == ERR_NOT_FOUND;
}

bool profile_read(TALLOC_CTX *arena, const char *name, struct profile *out, struct error *err)
{
    *out = (struct profile){ .name = name, .settings = map_new(arena, 0) };
    return read_file(arena, "AWS_CONFIG_FILE", "~/.aws/config", "profile ", out, err) &&
           read_file(arena, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", "", out, err);
}

const char *profile_get(const struct profile *profile, const char *setting)
{
    const char *value = map_get(profile->settings, setting);

    return value && *value ? value : NULL;
}
