/* Keeps temporary keys between calls, for any number of threads. Others are read afresh for each call. */
#pragma once

#include "providers/aws/account.h"
#include "providers/aws/keys.h"

struct key_cache *key_cache_new(TALLOC_CTX *owner);

/* Never fails as ERR_UNKNOWN_OUTCOME. On success `err` is left as it was. */
bool key_cache_get(const struct aws *aws, TALLOC_CTX *arena, struct aws_keys *out, struct error *err);
/* Forgets these keys, which AWS has refused, unless another thread has replaced them already. */
void key_cache_drop(struct key_cache *cache, const struct aws_keys *refused);
