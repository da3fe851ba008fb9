/* What commands print. Text from users and clouds reaches the terminal without its control characters. */
#pragma once

#include "common/json.h"

void output_json(const cJSON *json);
/* One line, after `indent` spaces. */
void output_line(int indent, const char *format, ...) PRINTF_LIKE(2, 3);

struct output_column {
    const char *heading;
    const char *key; /* the member of each row */
};

/* An array of objects, in aligned columns; a column that is empty throughout is left out. `columns` ends with { 0 }. */
void output_table(int indent, const struct output_column *columns, const cJSON *rows);

/* A member that is known to be a number; 0 if it is not. */
double number_at(const cJSON *object, const char *key);
