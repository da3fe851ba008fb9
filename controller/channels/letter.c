#include "controller/channels/letter.h"

#include <openssl/evp.h>
#include <string.h>
#include <time.h>

#include "common/text.h"

enum { LONGEST_ADDRESS = 254, LONGEST_SUBJECT = 160 };
/* The most that keep an encoded line of the subject, and of the body, within 76 characters. */
enum { WORD_BYTES = 39, LINE_BYTES = 57 };

static bool is_ascii(const char *text)
{
    while (*text >= ' ' && *text <= '~')
        text++;
    return !*text;
}

bool letter_is_address(const char *text)
{
    const char *at = strchr(text, '@');

    return at && at > text && at[1] && !strchr(at + 1, '@') && is_ascii(text) && !strpbrk(text, " \"(),:;<>[\\]") &&
           strlen(text) <= LONGEST_ADDRESS;
}

static char *base64(TALLOC_CTX *arena, const char *text, size_t size)
{
    char *encoded = ARENA_ARRAY(arena, char, 2 * size + 4);

    EVP_EncodeBlock((unsigned char *)encoded, (const unsigned char *)text, (int)size);
    return encoded;
}

/* RFC 2047, which also keeps a text that only looks encoded from being decoded. */
static void append_subject(TALLOC_CTX *arena, char **letter, const char *headline)
{
    size_t size = text_fit(headline, LONGEST_SUBJECT);
    const char *subject = arena_printf(arena, "%.*s%s", (int)size, headline, headline[size] ? "..." : "");

    if (is_ascii(subject) && !strstr(subject, "=?")) {
        arena_append(letter, "Subject: %s\r\n", subject);
        return;
    }
    arena_append(letter, "Subject:");
    for (; (size = text_fit(subject, WORD_BYTES)); subject += size)
        arena_append(letter, " =?UTF-8?B?%s?=\r\n", base64(arena, subject, size));
}

static void append_body(TALLOC_CTX *arena, char **letter, const char *text)
{
    arena_append(letter, "MIME-Version: 1.0\r\n"
                         "Content-Type: text/plain; charset=UTF-8\r\n"
                         "Content-Transfer-Encoding: base64\r\n\r\n");
    for (size_t size; (size = strnlen(text, LINE_BYTES)); text += size)
        arena_append(letter, "%s\r\n", base64(arena, text, size));
}

char *letter_write(TALLOC_CTX *arena, const char *from, const struct strings *to, const struct alert *alert)
{
    time_t at = alert->occurrences.items[0].at / 1000;
    char date[40];

    strftime(date, sizeof date, "%a, %d %b %Y %H:%M:%S +0000", gmtime_r(&at, &(struct tm){ 0 }));

    char *letter = arena_printf(arena, "Date: %s\r\nFrom: gpuscale <%s>\r\nTo:", date, from);

    for (size_t i = 0; i < to->count; i++)
        arena_append(&letter, " %s%s\r\n", to->items[i], i + 1 < to->count ? "," : "");
    arena_append(&letter, "Message-ID: <%s%s>\r\nAuto-Submitted: auto-generated\r\n", alert->id, strchr(from, '@'));
    append_subject(arena, &letter, alert_headline(arena, alert));
    append_body(arena, &letter, arena_printf(arena, "%s\r\n", alert_text(arena, alert, MOST_OCCURRENCES, "\r\n")));
    return letter;
}
