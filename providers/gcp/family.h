/* The quotas of newer GPUs, which Compute Engine does not report. Cloud Quotas knows their limits; the use has to be
 * added up from everyone's instances. */
#pragma once

#include "providers/gcp/api.h"

struct gcp_family {
    const char *accelerator;
    const char *name;
    const char *series; /* how the names of its machine types begin */
};

/* NULL if this GPU has no such quota. */
const struct gcp_family *gcp_family_of(const char *accelerator);

/* Fills in the limit and use of on-demand GPUs in the zone's region. ERR_NOT_FOUND if there is no limit, or if the
 * project has not let us ask, which it need not. */
bool gcp_family_read(struct gcp *gcp, const struct gcp_family *family, const char *zone, struct quota *out,
                     struct error *err);
