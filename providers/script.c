#include "providers/script.h"

#include <string.h>

#include "common/text.h"

struct strings script_interpreter(TALLOC_CTX *arena, const char *script)
{
    const char *line = text_or(text_after(script, "#!"), "/bin/sh");
    char *words = arena_strndup(arena, line, strcspn(line, "\n"));
    struct strings command = { 0 };

    text_flatten(words);
    *ARRAY_PUSH(arena, &command) = strsep(&words, " ");
    if (words)
        *ARRAY_PUSH(arena, &command) = words;
    return command;
}
