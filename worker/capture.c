#include "worker/capture.h"

#include <string.h>

#include "common/number.h"
#include "common/text.h"

struct capture *capture_new(TALLOC_CTX *owner)
{
    struct capture *capture = ARENA_NEW(owner, struct capture);

    capture->kept = arena_strdup(capture, "");
    return capture;
}

void capture_append(void *capture, const char *bytes, size_t count)
{
    struct capture *self = capture;
    size_t length = self->total;

    self->total += count;
    if (length >= CAPTURE_LIMIT)
        return;

    size_t taken = (size_t)min_of((int64_t)count, (int64_t)(CAPTURE_LIMIT - length));

    self->kept = must_allocate(talloc_realloc_size(self, self->kept, length + taken + 1));
    for (size_t i = 0; i < taken; i++)
        self->kept[length + i] = (char)(bytes[i] ? bytes[i] : '?');
    self->kept[length + taken] = '\0';
}

char *capture_text(TALLOC_CTX *arena, const struct capture *capture)
{
    const char *start = text_or(text_after(capture->kept, "\xEF\xBB\xBF"), capture->kept);
    size_t length = strlen(start);

    while (length > 0 && (start[length - 1] == '\n' || start[length - 1] == '\r'))
        length--;

    char *text = arena_strndup(arena, start, length);

    text_repair(text);
    return text;
}
