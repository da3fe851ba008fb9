/* What --help prints, on standard output. */
#pragma once

#include "controller/cli/command.h"

void help_print_commands(void);
void help_print(TALLOC_CTX *arena, const struct command *command);
