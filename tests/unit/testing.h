/* cmocka, with the headers that it needs before it. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define assert_contains(text, part)                                                                                    \
    do {                                                                                                               \
        const char *whole = (text);                                                                                    \
        if (!whole || !strstr(whole, part))                                                                            \
            fail_msg("\"%s\" is not in \"%s\"", part, whole ? whole : "(null)");                                       \
    } while (0)
