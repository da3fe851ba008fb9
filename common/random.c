#include "common/random.h"

#include <stdlib.h>
#include <unistd.h>

void random_fill(void *bytes, size_t size)
{
    if (getentropy(bytes, size) != 0)
        abort();
}

struct uuid_text uuid_format(const unsigned char bytes[16])
{
    struct uuid_text out = { "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx" };
    size_t used = 0;

    for (char *digit = out.text; *digit; digit++) {
        if (*digit != 'x' && *digit != 'y')
            continue;

        unsigned nibble = ((unsigned)bytes[used / 2] >> (used % 2 * 4)) & 15U;

        *digit = "0123456789abcdef"[*digit == 'y' ? 8 + nibble % 4 : nibble];
        used++;
    }
    return out;
}

char *random_uuid(TALLOC_CTX *arena)
{
    unsigned char bytes[16];

    random_fill(bytes, sizeof bytes);
    return arena_strdup(arena, uuid_format(bytes).text);
}
