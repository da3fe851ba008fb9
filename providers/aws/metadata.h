/* Keys from the service that ECS, EKS or EC2 runs beside us. */
#pragma once

#include "providers/aws/account.h"
#include "providers/aws/keys.h"

/* NULL unless the environment names a container's credential service. */
const char *metadata_container_url(TALLOC_CTX *arena);
bool metadata_container_keys(const struct aws *aws, TALLOC_CTX *arena, struct aws_keys *out, struct error *err);
/* Through IMDSv2. */
bool metadata_instance_keys(const struct aws *aws, TALLOC_CTX *arena, struct aws_keys *out, struct error *err);
