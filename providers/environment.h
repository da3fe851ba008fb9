/* Where a cloud's own tools find their credentials: variables, the home folder, and files that hold a token. */
#pragma once

#include "common/arena.h"
#include "common/error.h"

/* A variable without the white space around it. NULL if it is unset or empty. */
char *environment_get(TALLOC_CTX *arena, const char *name);
/* HOME, or where the user's account says, since a system service often has no HOME. Never NULL. */
const char *environment_home(TALLOC_CTX *arena);
/* The file's contents, read as a secret. NULL on failure, as ERR_DENIED. */
const char *environment_token(TALLOC_CTX *arena, const char *path, struct error *err);
