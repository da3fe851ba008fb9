/* Following a listing from page to page. */
#pragma once

#include "common/arena.h"
#include "common/error.h"

/* All zeros is before the first page. */
struct pager {
    const char *token; /* for the next page; NULL after the last */
    int pages;
};

/* Takes the token, which may be NULL or empty, that came with a page. Fails if the pages show no sign of ending. */
bool pager_advance(struct pager *pager, TALLOC_CTX *arena, const char *token, struct error *err);
