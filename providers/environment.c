#include "providers/environment.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/secret.h"
#include "common/text.h"

char *environment_get(TALLOC_CTX *arena, const char *name)
{
    char *value = arena_strdup(arena, text_or(getenv(name), ""));

    text_flatten(value);
    return *value ? value : NULL;
}

const char *environment_home(TALLOC_CTX *arena)
{
    const char *home = environment_get(arena, "HOME");
    char strings[4096];
    struct passwd entry;
    struct passwd *found = NULL;

    if (!home)
        getpwuid_r(getuid(), &entry, strings, sizeof strings, &found);
    return found ? arena_strdup(arena, found->pw_dir) : text_or(home, "");
}

const char *environment_token(TALLOC_CTX *arena, const char *path, struct error *err)
{
    return secret_read(arena, (struct secret){ arena_printf(arena, "file:%s", path) }, err);
}
