/* Paperspace has no labels, so a machine and its script carry the mark in their name:
 * gpuscale.CLUSTER.INSTALLATION.POOL.MACHINE. None of the parts can hold a dot. */
#pragma once

#include "providers/provider.h"

char *paperspace_name(TALLOC_CTX *arena, const struct create_request *request);
/* False unless it is a name of that cluster. Otherwise fills in installation, pool and name. */
bool paperspace_name_parse(TALLOC_CTX *arena, const char *name, const char *cluster, struct instance *out);
