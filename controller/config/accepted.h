#pragma once

#include "common/arena.h"
#include "common/option.h"

/* What the option takes, as in "a whole number from 0 to 100": for messages and for the reference manual. */
const char *option_accepted(TALLOC_CTX *arena, const struct option_spec *option);
