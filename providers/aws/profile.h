/* Profiles of ~/.aws/config and ~/.aws/credentials. */
#pragma once

#include "common/error.h"
#include "common/map.h"

struct profile {
    const char *name;
    bool exists;
    struct map *settings;
};

/* Where both files have a setting, the credentials file wins. A file that does not exist is empty. */
bool profile_read(TALLOC_CTX *arena, const char *name, struct profile *out, struct error *err);
/* NULL if the setting is absent or empty. */
const char *profile_get(const struct profile *profile, const char *setting);
