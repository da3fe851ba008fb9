/* What a child printed, up to a limit. */
#pragma once

#include "common/file.h"

/* Twice the limit on a result, since white space does not count towards that. */
#define CAPTURE_LIMIT MIB(2)

struct capture {
    char *kept;   /* the first CAPTURE_LIMIT bytes, with '?' for NUL */
    size_t total; /* counts what was not kept, too */
};

struct capture *capture_new(TALLOC_CTX *owner);
/* Has the shape of a child's on_output. */
void capture_append(void *capture, const char *bytes, size_t count);
/* As valid UTF-8, without a byte order mark or final line ends. */
char *capture_text(TALLOC_CTX *arena, const struct capture *capture);
