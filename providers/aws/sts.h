/* Keys for an IAM role, from the Security Token Service. */
#pragma once

#include "providers/aws/account.h"
#include "providers/aws/keys.h"

struct aws_role {
    const char *arn;
    const char *session_name, *external_id, *duration_seconds; /* may be NULL */
};

bool sts_assume_role(const struct aws *aws, TALLOC_CTX *arena, const struct aws_role *role,
                     const struct aws_keys *caller, struct aws_keys *out, struct error *err);
bool sts_assume_role_with_web_identity(const struct aws *aws, TALLOC_CTX *arena, const struct aws_role *role,
                                       const char *token_file, struct aws_keys *out, struct error *err);
