/* A page of reference, before it is given a format. Its text may hold `code`, and blank lines between paragraphs. */
#pragma once

#include "common/array.h"

struct entry {
    const char *term; /* as it is typed */
    const char *doc;
    const char *note; /* a default or a severity; may be NULL */
};

struct section {
    const char *title;
    const char *usage, *doc; /* either may be NULL */
    struct {
        ARRAY(struct entry);
    } entries;
};

struct page {
    const char *name; /* as man knows it */
    int volume;
    const char *title, *summary, *doc;
    const char *term_heading, *note_heading;
    struct {
        ARRAY(struct section);
    } sections;
};

struct page configuration_page(TALLOC_CTX *arena);
struct page events_page(TALLOC_CTX *arena);
/* A section for each command, whose entries are its flags: "--name" or "--name VALUE". */
struct page commands_page(TALLOC_CTX *arena);
/* One such section. */
struct page worker_page(TALLOC_CTX *arena);

/* These write to standard output. */
void print_markdown(const struct page *page);
void print_roff(const struct page *page);
/* Completion, from a page of commands. */
void print_bash(const struct page *page);
void print_zsh(const struct page *page);
