/* A page of one section is a program without commands. Whatever is no command or flag completes as a file. */
#include <stdio.h>
#include <string.h>

#include "manual/page.h"

static void print_commands(const struct page *page)
{
    ARRAY_EACH(section, &page->sections)
        printf("%s ", section->title);
    printf("help --help --version");
}

void print_bash(const struct page *page)
{
    bool has_commands = page->sections.count > 1;

    printf("_%s() {\n    local words\n    case $COMP_CWORD,${COMP_WORDS[1]},$2 in\n", page->name);
    if (has_commands) {
        printf("    1,* | 2,help,*) words='");
        print_commands(page);
        puts("' ;;");
    }
    ARRAY_EACH(section, &page->sections) {
        printf("    *,%s,-*) words='", has_commands ? section->title : "*");
        ARRAY_EACH(flag, &section->entries)
            printf("%.*s ", (int)strcspn(flag->term, " "), flag->term);
        puts("' ;;");
    }
    printf("    esac\n    mapfile -t COMPREPLY < <(compgen -W \"${words-}\" -- \"$2\")\n}\n"
           "complete -o default -F _%s %s\n",
           page->name, page->name);
}

static void print_zsh_flag(const struct entry *flag)
{
    const char *value = strchrnul(flag->term, ' ');

    printf(" \\\n    '*%.*s%s[", (int)(value - flag->term), flag->term, *value ? "=" : "");
    for (const char *at = flag->doc; *at; at++)
        printf("%s%c", *at == '\'' ? "'\\'" : strchr("[]\\:", *at) ? "\\" : "", *at);
    printf("]%s'", *value ? ":value:_files" : "");
}

void print_zsh(const struct page *page)
{
    bool has_commands = page->sections.count > 1;

    printf("#compdef %s\n", page->name);
    if (has_commands) {
        printf("if [[ $CURRENT,$words[2] = (2,*|3,help) ]]; then\n    compadd -- ");
        print_commands(page);
        puts("\n    return\nfi\nshift words\n(( CURRENT-- ))");
    }
    puts("case $words[1] in");
    ARRAY_EACH(section, &page->sections) {
        printf("%s) _arguments '*:file:_files'", has_commands ? section->title : "*");
        ARRAY_EACH(flag, &section->entries)
            print_zsh_flag(flag);
        puts(" ;;");
    }
    puts("esac");
}
