#include "providers/aws/client.h"

#include "common/text.h"
#include "providers/aws/key_cache.h"

bool aws_call(const struct aws *aws, TALLOC_CTX *arena, const struct aws_request *request, struct aws_reply *out,
              struct error *err)
{
    struct aws_keys keys;
    struct aws_keys newer;

    *out = (struct aws_reply){ 0 };
    if (!key_cache_get(aws, arena, &keys, err))
        return false;
    if (wire_send(aws, arena, &keys, request, out, err))
        return true;
    if (!out->keys_refused)
        return false;
    key_cache_drop(aws->key_cache, &keys);
    if (!key_cache_get(aws, arena, &newer, err) || text_equal(newer.id, keys.id))
        return false;
    return wire_send(aws, arena, &newer, request, out, err);
}
