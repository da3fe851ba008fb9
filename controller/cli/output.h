/* What commands print. Text from users and clouds reaches the terminal without its control characters. */
#pragma once

#include "common/array.h"
#include "common/colour.h"
#include "common/json.h"

void output_json(const cJSON *json);
/* One line, after `indent` spaces. */
void output_coloured(enum colour colour, int indent, const char *format, ...) PRINTF_LIKE(3, 4);
#define output_line(...) output_coloured(COLOUR_PLAIN, __VA_ARGS__)

struct output_column {
    const char *heading;
    const char *key; /* the member of each row */
};

/* An array of objects, in aligned columns; a column that is empty throughout is left out. `columns` ends with { 0 }. */
void output_table(int indent, const struct output_column *columns, const cJSON *rows);
/* These members of each row, as CSV. Text that a spreadsheet would take for a formula begins with an apostrophe. */
void output_csv(struct strings keys, const cJSON *rows);

/* A member that is known to be a number; 0 if it is not. */
double number_at(const cJSON *object, const char *key);
