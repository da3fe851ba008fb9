/* The mark, for the clouds that keep labels as a JSON object. */
#pragma once

#include "common/json.h"
#include "providers/provider.h"

#define LABEL_CLUSTER "gpuscale-cluster"
#define LABEL_INSTALLATION "gpuscale-installation"
#define LABEL_POOL "gpuscale-pool"
#define LABEL_MACHINE "gpuscale-machine" /* where the cloud has no place of its own for our name */

/* Sets the cluster, installation and pool, in place of any that the object has. */
void labels_write(cJSON *labels, const struct create_request *request);
/* False unless they are this cluster's. Otherwise copies installation and pool into the arena. */
bool labels_read(TALLOC_CTX *arena, const cJSON *labels, const char *cluster, struct instance *out);
