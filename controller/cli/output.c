#include "controller/cli/output.h"

#include <csv.h>
#include <libsmartcols.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

void output_json(const cJSON *json)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);

    puts(json_print(arena, json));
}

void output_coloured(enum colour colour, int indent, const char *format, ...)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    va_list arguments;

    va_start(arguments, format);
    char *line = arena_vprintf(arena, format, arguments);
    va_end(arguments);
    text_flatten(line);
    printf("%*s%s%s%s\n", indent, "", colour_code(stdout, colour), line, colour_code(stdout, COLOUR_PLAIN));
}

static char *cell_text(TALLOC_CTX *arena, const cJSON *value)
{
    char *text = cJSON_IsString(value) || cJSON_IsRaw(value) ? arena_strdup(arena, value->valuestring)
                 : cJSON_IsNumber(value)                     ? arena_printf(arena, "%.15g", value->valuedouble)
                                                             : arena_strdup(arena, cJSON_IsTrue(value) ? "yes" : "");

    text_flatten(text);
    return text;
}

static void add_column(struct libscols_table *table, const struct output_column *column, const cJSON *rows)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    struct libscols_column *cells = must_allocate(scols_table_new_column(table, column->heading, 0, 0));
    struct libscols_iter *lines = must_allocate(scols_new_iter(SCOLS_ITER_FORWARD));
    struct libscols_line *line;
    int flags = SCOLS_FL_HIDDEN;

    for (const cJSON *row = rows->child; row && scols_table_next_line(table, lines, &line) == 0; row = row->next) {
        const cJSON *value = json_member(row, column->key);
        const char *text = cell_text(arena, value);

        scols_line_set_column_data(line, cells, text);
        if (*text)
            flags = cJSON_IsNumber(value) || cJSON_IsRaw(value) ? SCOLS_FL_RIGHT : 0;
    }
    scols_column_set_flags(cells, flags);
    scols_free_iter(lines);
}

void output_table(int indent, const struct output_column *columns, const cJSON *rows)
{
    struct libscols_table *table = must_allocate(scols_new_table());
    char *text = NULL, *rest = NULL;

    scols_table_set_column_separator(table, "  ");
    scols_table_set_termforce(table, SCOLS_TERMFORCE_NEVER);
    scols_table_enable_noencoding(table, true);
    for (const cJSON *row = rows->child; row; row = row->next)
        must_allocate(scols_table_new_line(table, NULL));
    for (const struct output_column *column = columns; column->key; column++)
        add_column(table, column, rows);
    if (rows->child && scols_print_table_to_string(table, &text) == 0)
        for (const char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
            int length = (int)strlen(line);

            while (length > 0 && line[length - 1] == ' ')
                length--;
            printf("%*s%.*s\n", indent, "", length, line);
        }
    free(text);
    scols_unref_table(table);
}

static void put_csv_cell(const cJSON *value)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    const char *text = cell_text(arena, value);

    if (!cJSON_IsString(value)) {
        fputs(text, stdout);
        return;
    }
    if (strspn(text, "=+-@"))
        text = arena_printf(arena, "'%s", text);
    csv_fwrite(stdout, text, strlen(text));
}

void output_csv(struct strings keys, const cJSON *rows)
{
    for (size_t i = 0; i < keys.count; i++)
        printf("%s%c", keys.items[i], i + 1 < keys.count ? ',' : '\n');
    for (const cJSON *row = rows->child; row; row = row->next)
        for (size_t i = 0; i < keys.count; i++) {
            put_csv_cell(json_member(row, keys.items[i]));
            putchar(i + 1 < keys.count ? ',' : '\n');
        }
}

double number_at(const cJSON *object, const char *key)
{
    double number;

    return json_number(object, key, &number) ? number : 0;
}
