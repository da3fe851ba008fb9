#include "providers/pager.h"

#include "common/text.h"

enum { MOST_PAGES = 2000 };

bool pager_advance(struct pager *pager, TALLOC_CTX *arena, const char *token, struct error *err)
{
    if (token && !*token)
        token = NULL;
    if (token && (text_equal(token, pager->token) || ++pager->pages == MOST_PAGES))
        return error_set(err, ERR_UNKNOWN_OUTCOME, "the pages of the listing do not end");
    pager->token = arena_strdup(arena, token);
    return true;
}
