/* Deleting and stopping. Google accepts either at once, and may fail it later in its operation. The machine then stays
 * listed and the controller asks again, so that is when we look at what became of the last try. */
#pragma once

#include "providers/provider.h"

struct gcp_releases *gcp_releases_new(TALLOC_CTX *owner);

/* Each tries again unless a try is under way. If the last one to end has failed, so does the call, with its reason. */
bool gcp_destroy(void *cloud, TALLOC_CTX *arena, const struct machine_ref *machine, struct error *err);
bool gcp_stop(void *cloud, TALLOC_CTX *arena, const struct machine_ref *machine, struct error *err);
