/* Memory is freed by lifetime. Nothing here returns NULL for want of memory; an arena stays on one thread. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <talloc.h>

#include "common/compiler.h"

/* A child of `owner`, freed with it; or a root, if that is NULL. */
TALLOC_CTX *arena_new(TALLOC_CTX *owner);

static inline void arena_release(TALLOC_CTX **arena)
{
    talloc_free(*arena);
}

/* Zeroed. The result can itself own memory, and can be given a talloc destructor. */
void *arena_alloc(TALLOC_CTX *arena, size_t count, size_t size) __attribute__((returns_nonnull));
#define ARENA_NEW(arena, type) ((type *)arena_alloc(arena, 1, sizeof(type)))
#define ARENA_ARRAY(arena, type, count) ((type *)arena_alloc(arena, count, sizeof(type)))

/* NULL stays NULL. */
char *arena_strdup(TALLOC_CTX *arena, const char *text);
char *arena_strndup(TALLOC_CTX *arena, const char *text, size_t length) __attribute__((returns_nonnull));
char *arena_printf(TALLOC_CTX *arena, const char *format, ...) PRINTF_LIKE(2, 3) __attribute__((returns_nonnull));
char *arena_vprintf(TALLOC_CTX *arena, const char *format, va_list arguments) PRINTF_LIKE(2, 0)
    __attribute__((returns_nonnull));

/* Extends a string that came from this module and has not been cut short. It may move. */
void arena_append(char **text, const char *format, ...) PRINTF_LIKE(2, 3);

/* Aborts on NULL: the one place that handles a failed allocation, for libraries' allocators too. */
void *must_allocate(void *memory) __attribute__((returns_nonnull));
