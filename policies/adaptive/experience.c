#include "policies/adaptive/experience.h"

#include <openssl/evp.h>
#include <string.h>

#include "common/number.h"

/* The text is the struct's bytes in base 64, so this changes with its layout. It also tells another byte order. */
static const uint64_t FORMAT = 0x6164617074000001;

enum { MOST_GROUPS = (sizeof(struct experience) + 2) / 3 }; /* three bytes make four letters */

void experience_load(struct experience *experience, const char *text)
{
    unsigned char bytes[3 * MOST_GROUPS] = { 0 };
    size_t length = text ? strlen(text) : 0;
    bool is_whole =
        length && length / 4 <= MOST_GROUPS && EVP_DecodeBlock(bytes, (const unsigned char *)text, (int)length) > 0;

    memcpy(experience, bytes, sizeof *experience);
    if (!is_whole || experience->format != FORMAT || experience->runs.young > MOST_YOUNG_RUNS)
        *experience = (struct experience){ .format = FORMAT };
}

const char *experience_save(TALLOC_CTX *arena, const struct experience *experience)
{
    unsigned char *text = arena_alloc(arena, 4 * MOST_GROUPS + 1, 1);
    const struct level *end = experience->levels.items + LEVEL_COUNT;

    /* Most pools never reach most levels. */
    while (end > experience->levels.items && !end[-1].left_at)
        end--;
    EVP_EncodeBlock(text, (const unsigned char *)experience, (int)((const char *)end - (const char *)experience));
    return (const char *)text;
}

/* The fewest arrivals and endings that explain the new counts. Jobs that come together are one arrival. */
void experience_observe(struct experience *experience, int64_t waiting, int64_t running, int64_t now, double boot_s)
{
    int64_t more_waiting = waiting - experience->waiting, more_running = running - experience->running;
    int64_t came = max_of(more_waiting + max_of(more_running, 0), 0), started = came - more_waiting;

    if (!more_waiting && !more_running)
        return;
    arrivals_age(&experience->arrivals, (double)(now - experience->changed_at) / 1000);
    if (came)
        arrivals_add(&experience->arrivals);
    runs_note(&experience->runs, (struct turnover){ started, started - more_running, running }, now, boot_s);
    experience->changed_at = now;
    experience->waiting = waiting;
    experience->running = running;
}
