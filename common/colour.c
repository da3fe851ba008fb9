#include "common/colour.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/text.h"

const char *colour_code(FILE *stream, enum colour colour)
{
    static const char *const codes[] = {
        [COLOUR_PLAIN] = "\033[0m", [COLOUR_BOLD] = "\033[1m",   [COLOUR_FAINT] = "\033[2m",
        [COLOUR_RED] = "\033[31m",  [COLOUR_GREEN] = "\033[32m", [COLOUR_YELLOW] = "\033[33m",
    };
    bool is_refused = *text_or(getenv("NO_COLOR"), "") || text_equal(getenv("TERM"), "dumb");

    return !is_refused && isatty(fileno(stream)) ? codes[colour] : "";
}
