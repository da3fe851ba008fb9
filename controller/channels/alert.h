/* One message to an operator: an event, or the same event of many machines. */
#pragma once

#include "common/array.h"
#include "common/json.h"

enum { MOST_OCCURRENCES = 100 };

struct occurrence {
    int64_t at;
    const char *machine; /* may be NULL */
    const char *message;
};

/* It is an arena, which owns its texts. */
struct alert {
    const char *id; /* the same in every attempt */
    const char *cluster, *name, *phase, *severity;
    const char *pool, *advice; /* either may be NULL */
    int64_t count;
    struct {
        ARRAY(struct occurrence);
    } occurrences; /* the first of `count`; at least one */
    int64_t failures;
};

/* Of one event that happens now and concerns no pool, without its cluster. Only `message` is copied. */
struct alert *alert_new(TALLOC_CTX *owner, const char *name, const char *message);

/* One line that can stand for the whole. */
char *alert_headline(TALLOC_CTX *arena, const struct alert *alert);
/* The headline, up to `most_listed` occurrences if there are several, and the advice. */
char *alert_text(TALLOC_CTX *arena, const struct alert *alert, size_t most_listed, const char *newline);
/* The public format. */
cJSON *alert_json(TALLOC_CTX *arena, const struct alert *alert);
