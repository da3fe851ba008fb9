/* Running a startup script where no cloud's agent does. */
#pragma once

#include "common/array.h"

/* The interpreter that the #! line names and its one argument, as the kernel reads them; or else /bin/sh. */
struct strings script_interpreter(TALLOC_CTX *arena, const char *script);
