#pragma once

#include "controller/config/problems.h"

/* Refuses what libconfig would silently misread or die of, and blanks the trailing commas that it would
 * refuse. False if the text must not be parsed. */
bool guard_text(char *text, struct problems *problems);
