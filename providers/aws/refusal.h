/* What AWS's error codes mean to us. */
#pragma once

#include "common/error.h"

struct refusal {
    const char *code; /* a final '*' stands for any ending */
    enum error_class cls;
    enum { BLAME_REQUEST, BLAME_KEYS, BLAME_POLICY } blame;
    const char *remedy; /* may be NULL */
};

/* Never NULL. The status decides only for a code that we do not know: a lack of capacity arrives as a 5xx. */
const struct refusal *refusal_for(const char *code, long status);
