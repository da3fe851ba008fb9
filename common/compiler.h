#pragma once

#define PRINTF_LIKE(format_index, first_argument) __attribute__((format(printf, format_index, first_argument)))

/* Calls kind_release(&variable) when the variable leaves its scope. Initialise it where it is declared. */
#define SCOPED(kind) __attribute__((cleanup(kind##_release)))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Defines `name` as the NUL-terminated contents of a file, whose path starts at the top of the tree. */
#define EMBED(name, path)                                                                                              \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection");                            \
    extern const char name[] __attribute__((visibility("hidden")))
