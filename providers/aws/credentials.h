/* Finds keys where the AWS CLI would, in its order. */
#pragma once

#include "providers/aws/account.h"
#include "providers/aws/keys.h"

/* A source that is set up and fails is an error. Trying the next could act as someone else, in another account. */
bool credentials_find(const struct aws *aws, TALLOC_CTX *arena, struct aws_keys *out, struct error *err);
