/* manual PAGE FORMAT prints a page of the reference from the programs' own tables. It runs only in the build. */
#include <stdio.h>
#include <stdlib.h>
#include <sysexits.h>

#include "common/text.h"
#include "manual/page.h"

static const struct {
    const char *name;
    struct page (*make)(TALLOC_CTX *arena);
} pages[] = {
    { "gpuscale", commands_page },
    { "gpuscale-worker", worker_page },
    { "gpuscale.conf", configuration_page },
    { "gpuscale-events", events_page },
};

static const struct {
    const char *name;
    void (*print)(const struct page *page);
} formats[] = { { "markdown", print_markdown }, { "roff", print_roff }, { "bash", print_bash }, { "zsh", print_zsh } };

int main(int argc, char **argv)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);

    for (size_t i = 0; argc == 3 && i < COUNT_OF(pages); i++)
        for (size_t j = 0; j < COUNT_OF(formats); j++)
            if (text_equal(argv[1], pages[i].name) && text_equal(argv[2], formats[j].name)) {
                struct page page = pages[i].make(arena);

                page.name = pages[i].name;
                formats[j].print(&page);
                return fflush(stdout) == 0 && !ferror(stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
            }
    fputs("Usage: manual PAGE FORMAT\n", stderr);
    return EX_USAGE;
}
