#include "common/duration.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/compiler.h"

static const struct unit {
    const char *suffix;
    int64_t ms;
} units[] = { { "d", DAYS(1) }, { "h", HOURS(1) }, { "m", MINUTES(1) }, { "s", SECONDS(1) }, { "ms", 1 } };

static const struct unit *unit_named(const char *text, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strlen(units[i].suffix) == length && strncmp(units[i].suffix, text, length) == 0)
            return &units[i];
    return NULL;
}

bool duration_parse(const char *text, int64_t *out_ms)
{
    double total_ms = 0;

    *out_ms = 0;
    if (strcmp(text, "0") == 0)
        return true;
    do {
        char *end;
        double count = strtod(text, &end);

        /* strtod also reads signs, exponents, hexadecimal and "inf". */
        if (end == text || end > text + strspn(text, " 0123456789."))
            return false;
        text = end + strspn(end, " ");

        size_t length = strspn(text, "dhms");
        const struct unit *unit = unit_named(text, length);

        if (!unit)
            return false;
        total_ms += count * (double)unit->ms;
        text += length + strspn(text + length, " ");
    } while (*text);
    if (total_ms > (double)DAYS(3650))
        return false;
    *out_ms = llround(total_ms);
    return true;
}

struct duration_text duration_format(int64_t ms)
{
    struct duration_text out = { "0s" };
    const struct unit *unit = units;

    if (ms <= 0)
        return out;
    while (ms < unit->ms)
        unit++;

    int64_t count = ms / unit->ms;
    int64_t rest = ms % unit->ms;

    if (unit->ms == SECONDS(1) && count < 10 && rest >= 100)
        snprintf(out.text, sizeof out.text, "%" PRId64 ".%" PRId64 "s", count, rest / 100);
    else if (unit->ms > SECONDS(1) && rest >= unit[1].ms)
        snprintf(out.text, sizeof out.text, "%" PRId64 "%s%" PRId64 "%s", count, unit->suffix, rest / unit[1].ms,
                 unit[1].suffix);
    else
        snprintf(out.text, sizeof out.text, "%" PRId64 "%s", count, unit->suffix);
    return out;
}
