#pragma once

#include <stddef.h>

#include "common/arena.h"

/* From the kernel. */
void random_fill(void *bytes, size_t size);

struct uuid_text {
    char text[37];
};

/* A version 4 UUID made of these sixteen random bytes. */
struct uuid_text uuid_format(const unsigned char bytes[16]);
char *random_uuid(TALLOC_CTX *arena);
