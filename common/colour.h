#pragma once

#include <stdio.h>

enum colour { COLOUR_PLAIN, COLOUR_BOLD, COLOUR_FAINT, COLOUR_RED, COLOUR_GREEN, COLOUR_YELLOW };

/* What switches `stream` to this colour; "" unless it is a terminal whose user wants colours. */
const char *colour_code(FILE *stream, enum colour colour);
