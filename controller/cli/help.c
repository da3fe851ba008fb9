#include "controller/cli/help.h"

#include <stdio.h>

#include "common/text.h"
#include "controller/cli/arguments.h"

void help_print_commands(void)
{
    puts("Usage: gpuscale COMMAND [-c FILE] [--json]\n\n"
         "Keeps as many GPU machines running as a job queue needs, down to zero.\n");
    for (const struct command *const *command = commands; *command; command++)
        printf("  %-10s %s\n", (*command)->name, (*command)->summary);
    puts("\n`gpuscale COMMAND --help` says more. The exit status is 0 on success, 1 on failure and 64 on wrong usage.");
}

void help_print(TALLOC_CTX *arena, const struct command *command)
{
    printf("Usage: gpuscale %s %s%s[FLAGS]\n\n%s\n\n", command->name, text_or(command->operands, ""),
           command->operands ? " " : "", command->doc);
    for (const struct flag *flag = flags_of(arena, command); flag->name; flag++)
        printf("  %-22s %s\n", arena_printf(arena, "--%s %s", flag->name, text_or(flag->value, "")), flag->doc);
}
