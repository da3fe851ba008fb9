#include <stdio.h>

#include "common/text.h"
#include "manual/page.h"

static void print_cell(const char *text)
{
    putchar(' ');
    for (; *text; text++)
        printf("%s%c", *text == '|' ? "\\" : "", *text);
    printf(" |");
}

static void print_table(const struct page *page, const struct section *section)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);

    if (page->note_heading)
        printf("\n| %s | %s | Meaning |\n|---|---|---|\n", page->term_heading, page->note_heading);
    else
        printf("\n| %s | Meaning |\n|---|---|\n", page->term_heading);
    ARRAY_EACH(entry, &section->entries) {
        putchar('|');
        print_cell(arena_printf(arena, "`%s`", entry->term));
        if (page->note_heading)
            print_cell(text_or(entry->note, ""));
        print_cell(entry->doc);
        putchar('\n');
    }
}

void print_markdown(const struct page *page)
{
    printf("<!-- `make docs` writes this page from the tables in the source. -->\n# %s\n\n%s\n", page->title,
           page->doc);
    ARRAY_EACH(section, &page->sections) {
        printf("\n## %s\n", section->title);
        if (section->usage)
            printf("\n```text\n%s\n```\n", section->usage);
        if (section->doc)
            printf("\n%s\n", section->doc);
        if (section->entries.count)
            print_table(page, section);
    }
}
