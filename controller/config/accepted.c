#include "controller/config/accepted.h"

#include <inttypes.h>

#include "common/duration.h"
#include "common/text.h"

const char *option_accepted(TALLOC_CTX *arena, const struct option_spec *option)
{
    switch (option->type) {
    case OPTION_STRING:
        return "text in quotes";
    case OPTION_NAME:
        return "a name in quotes: a lower-case letter, then up to 39 more, digits, - or _";
    case OPTION_URL:
        return "a URL in quotes that starts with http:// or https://";
    case OPTION_PATH:
        return "a path in quotes";
    case OPTION_SECRET:
        return "text in quotes, \"env:NAME\" or \"file:PATH\"";
    case OPTION_STRINGS:
        return "a list of strings, as in [\"a\", \"b\"]";
    case OPTION_COMMAND:
        return "a program and its arguments, as in [\"/path/to/program\", \"--flag\"]";
    case OPTION_BOOL:
        return "true or false, without quotes";
    case OPTION_INT:
        return arena_printf(arena, "a whole number from %" PRId64 " to %" PRId64, option->min, option->max);
    case OPTION_NUMBER:
        return arena_printf(arena, "a number from %" PRId64 " to %" PRId64, option->min, option->max);
    case OPTION_DURATION:
        return arena_printf(arena, "a duration in quotes, from \"%s\" to \"%s\"", duration_format(option->min).text,
                            duration_format(option->max).text);
    case OPTION_CHOICE:
        return arena_printf(arena, "one of %s", text_list(arena, option->choices));
    case OPTION_JSON:
    case OPTION_GROUP:
        return "a group, as in { ... }";
    case OPTION_GROUPS:
    case OPTION_SECTION:
        break;
    }
    return "a list of groups, as in ( { ... }, { ... } )";
}
