#pragma once

#include "common/json.h"

/* A JSON Web Token, signed with RS256. `key_id` may be NULL. NULL on failure, as ERR_DENIED. */
char *jwt_sign(TALLOC_CTX *arena, const cJSON *claims, const char *key_id, const char *private_key_pem,
               struct error *err);
