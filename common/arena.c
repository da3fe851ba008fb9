#include "common/arena.h"

#include <stdio.h>
#include <stdlib.h>

void *must_allocate(void *memory)
{
    if (!memory) {
        fputs("gpuscale: out of memory\n", stderr);
        abort();
    }
    return memory;
}

TALLOC_CTX *arena_new(TALLOC_CTX *owner)
{
    return must_allocate(talloc_new(owner));
}

void *arena_alloc(TALLOC_CTX *arena, size_t count, size_t size)
{
    size_t bytes;

    return must_allocate(__builtin_mul_overflow(count, size, &bytes) ? NULL : talloc_zero_size(arena, bytes));
}

char *arena_strdup(TALLOC_CTX *arena, const char *text)
{
    return text ? must_allocate(talloc_strdup(arena, text)) : NULL;
}

char *arena_strndup(TALLOC_CTX *arena, const char *text, size_t length)
{
    return must_allocate(talloc_strndup(arena, text, length));
}

char *arena_vprintf(TALLOC_CTX *arena, const char *format, va_list arguments)
{
    return must_allocate(talloc_vasprintf(arena, format, arguments));
}

char *arena_printf(TALLOC_CTX *arena, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = arena_vprintf(arena, format, arguments);
    va_end(arguments);
    return text;
}

void arena_append(char **text, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    *text = must_allocate(talloc_vasprintf_append_buffer(*text, format, arguments));
    va_end(arguments);
}
