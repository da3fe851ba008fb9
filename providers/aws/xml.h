/* The XML of AWS's replies: elements and text. Attributes and namespaces are ignored. */
#pragma once

#include "common/arena.h"
#include "common/error.h"

struct xml {
    char *name;
    char *text; /* NULL if there is none */
    struct xml *first_child, *next;
};

/* The root. NULL, as ERR_UNKNOWN_OUTCOME, unless the whole text is one document of bounded size and depth. */
const struct xml *xml_parse(TALLOC_CTX *arena, const char *text, struct error *err);

/* Follows a path such as "instanceState/name" from `element`, which may be NULL. NULL if it leads nowhere. */
const struct xml *xml_find(const struct xml *element, const char *path);
const char *xml_text(const struct xml *element, const char *path);
/* The first child of the element at `path`, for walking a list. */
const struct xml *xml_items(const struct xml *element, const char *path);
