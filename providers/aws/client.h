/* Signed calls to AWS. */
#pragma once

#include "providers/aws/wire.h"

/* If AWS refuses the keys, and so has done nothing, the request is sent once more provided there are newer ones. */
bool aws_call(const struct aws *aws, TALLOC_CTX *arena, const struct aws_request *request, struct aws_reply *out,
              struct error *err);

/* Where a listing stands. All zeros is before its first page. */
struct aws_pager {
    const char *token; /* for the next page; NULL after the last */
    int pages;
};

/* Takes the token, which may be NULL or empty, that came with a page. Fails if the pages show no sign of ending. */
bool aws_pager_advance(struct aws_pager *pager, TALLOC_CTX *arena, const char *token, struct error *err);
