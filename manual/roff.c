#include <stdio.h>

#include "manual/page.h"

/* A line that starts with \& is never taken for a request. */
static void print_text(const char *text)
{
    bool in_code = false;

    printf("\\&");
    for (; *text; text++) {
        if (*text == '`')
            fputs((in_code = !in_code) ? "\\fB" : "\\fR", stdout);
        else if (*text == '\n')
            fputs(text[1] == '\n' ? "\n.PP" : "\n\\&", stdout);
        else if (*text == '\\')
            fputs("\\e", stdout);
        else if (*text == '-')
            fputs("\\-", stdout);
        else
            putchar(*text);
    }
    putchar('\n');
}

static void print_section(TALLOC_CTX *arena, const struct section *section)
{
    printf(".SS %s\n", section->title);
    if (section->usage) {
        print_text(arena_printf(arena, "`%s`", section->usage));
        puts(".PP");
    }
    if (section->doc)
        print_text(section->doc);
    ARRAY_EACH(entry, &section->entries) {
        char *tag = arena_printf(arena, "`%s`", entry->term);

        if (entry->note)
            arena_append(&tag, " (%s)", entry->note);
        puts(".TP");
        print_text(tag);
        print_text(entry->doc);
    }
}

void print_roff(const struct page *page)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);

    printf(".TH %s %d \"\" \"gpuscale " GPUSCALE_VERSION "\"\n.ad l\n.nh\n", page->name, page->volume);
    printf(".SH NAME\n%s \\- %s\n.SH DESCRIPTION\n", page->name, page->summary);
    print_text(page->doc);
    ARRAY_EACH(section, &page->sections)
        print_section(arena, section);
    puts(".SH SEE ALSO");
    print_text("`gpuscale`(1), `gpuscale-worker`(1), `gpuscale.conf`(5), `gpuscale-events`(7), and the manual in "
               "share/doc/gpuscale/docs.");
}
