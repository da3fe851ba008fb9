#include "controller/config/guard.h"

#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

/* libconfig takes quadratic time in the size of a group, and the loader in the number of pools and targets. */
enum { DEEPEST = 32, MOST_SETTINGS = 1000, MOST_GROUPS = 5000 };

struct scan {
    char *at;
    char *previous; /* where the last token began */
    unsigned line;
    size_t depth, groups;
    struct {
        char bracket;
        int settings;
    } open[DEEPEST + 1];
};

static void advance_to(struct scan *scan, const char *end)
{
    for (; scan->at < end; scan->at++)
        scan->line += *scan->at == '\n';
}

/* These return what is wrong with the token at hand, or NULL once they have moved past it. */

static const char *skip_string(struct scan *scan)
{
    const char *end = scan->at + 1;

    if (*scan->previous == '"' && scan->open[scan->depth].bracket == '[')
        return "a comma is missing between two strings";
    while (*end && *end != '"')
        end += end[0] == '\\' && end[1] ? 2 : 1;
    if (!*end)
        return "this string is never closed, or a quote is missing before it";
    advance_to(scan, end + 1);
    return NULL;
}

static const char *skip_word(struct scan *scan)
{
    const char *word = scan->at;
    const char *digits = word + (*word == '-' || *word == '+');
    bool hexadecimal = digits[0] == '0' && tolower((unsigned char)digits[1]) == 'x';
    char *end;
    long long value = strtoll(word, &end, hexadecimal ? 16 : 10);

    while (isalnum((unsigned char)*scan->at) || (*scan->at && strchr("+-_.*", *scan->at)))
        scan->at++;
    if (end == word || *end == '.' || *end == 'e' || *end == 'E')
        return NULL;
    if (end + strspn(end, "L") != scan->at)
        return "put this value in quotes, as in \"90s\"";
    if (value > INT32_MAX || value < INT32_MIN)
        return "this number is too large; if it is an id, put it in quotes";
    if (!hexadecimal && digits[0] == '0' && isdigit((unsigned char)digits[1]))
        return "a leading zero is ambiguous: remove it, or put the value in quotes";
    return NULL;
}

static const char *skip_punctuation(struct scan *scan)
{
    char mark = *scan->at++;

    if (mark == '@')
        return "@include is not supported: keep the configuration in one file";
    if (mark == '\'' || (unsigned char)mark >= 0x80)
        return "only plain double quotes and plain spaces may stand here; retype this line";
    if (mark == '{' && scan->open[scan->depth].bracket == '[')
        return "a list of groups takes round brackets: ( { ... }, { ... } )";
    if ((mark == '=' || mark == ':') && ++scan->open[scan->depth].settings > MOST_SETTINGS)
        return "a group may hold at most 1000 settings";
    if (mark == '{' && ++scan->groups > MOST_GROUPS)
        return "a file may hold at most 5000 groups";
    if (strchr("{[(", mark)) {
        if (scan->depth == DEEPEST)
            return "brackets may be nested at most 32 deep";
        scan->open[++scan->depth].bracket = mark;
        scan->open[scan->depth].settings = 0;
    } else if (strchr("}])", mark) && scan->depth > 0) {
        scan->depth--;
        if (*scan->previous == ',')
            *scan->previous = ' ';
    }
    return NULL;
}

static const char *skip_token(struct scan *scan)
{
    char *start = scan->at;

    if (isspace((unsigned char)*start)) {
        advance_to(scan, start + 1);
    } else if (*start == '#' || text_after(start, "//")) {
        advance_to(scan, strchrnul(start, '\n'));
    } else if (text_after(start, "/*")) {
        const char *end = strstr(start + 2, "*/");

        if (!end)
            return "this comment is never closed";
        advance_to(scan, end + 2);
    } else {
        bool word = isalnum((unsigned char)*start) || strchr("+-.", *start);
        const char *mistake = *start == '"' ? skip_string(scan) : word ? skip_word(scan) : skip_punctuation(scan);

        scan->previous = start;
        return mistake;
    }
    return NULL;
}

bool guard_text(char *text, struct problems *problems)
{
    struct scan scan = { .at = text, .previous = (char[]){ ' ' }, .line = 1 };

    while (*scan.at) {
        char *start = scan.at;
        const char *mistake = skip_token(&scan);

        if (mistake)
            problems_add(problems, scan.line, "%s", mistake);
        if (mistake && !isalnum((unsigned char)*start))
            return false; /* past anything but a bad number, we no longer know where tokens begin */
    }
    return problems->mistakes == 0;
}
