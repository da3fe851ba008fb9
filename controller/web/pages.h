/* What is served at each path. The paths are public, apart from the dashboard's own: /assets, /api/history. */
#pragma once

#include "controller/config/config.h"
#include "controller/web/reply.h"

/* Whether this controller leads. Any thread may ask. */
struct leadership {
    bool (*is_held)(void *context);
    void *context;
};

struct page;
struct pages;

/* NULL if there is none. */
const struct page *page_at(const char *path);
/* It tells nothing about the fleet, so anyone may ask. */
bool page_is_probe(const struct page *page);

struct pages *pages_new(TALLOC_CTX *owner, const struct config *config, struct leadership leadership);
/* From any thread. However many ask, the database sees one connection at a time, and one reading of a page a second. */
struct reply pages_get(struct pages *pages, TALLOC_CTX *arena, const struct page *page);
