/* Turns the credentials that the settings point to into an access token. */
#pragma once

#include "providers/gcp/settings.h"

#define GCP_SCOPE "https://www.googleapis.com/auth/cloud-platform"

struct gcp_token {
    const char *value;
    const char *quota_project; /* may be NULL */
    int64_t lifetime_ms;
};

/* Reads every file afresh. Fails as ERR_DENIED, ERR_THROTTLED or ERR_UNREACHABLE, and quotes no secret. */
bool gcp_token_fetch(const struct provider_setup *setup, TALLOC_CTX *arena, struct gcp_token *out, struct error *err);
