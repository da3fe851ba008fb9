/* Keys from the program that a profile's credential_process names. */
#pragma once

#include "providers/aws/account.h"
#include "providers/aws/keys.h"

bool credential_process_run(const struct aws *aws, TALLOC_CTX *arena, const char *command, struct aws_keys *out,
                            struct error *err);
