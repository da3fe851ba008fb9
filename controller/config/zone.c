/* The C library reads a zone only through the process's environment, which threads share. So its own zdump is asked
 * for the table instead. */
#include "controller/config/zone.h"

#include <fcntl.h>
#include <string.h>
#include <time.h>

#include "common/duration.h"
#include "common/file.h"
#include "common/number.h"
#include "common/process.h"

#define ZONE_FOLDER "/usr/share/zoneinfo/"

/* zdump takes anything else for UTC. */
static bool is_zone_file(const char *path)
{
    SCOPED(fd) int fd = open(path, O_RDONLY | O_CLOEXEC);
    char magic[4];

    return read(fd, magic, sizeof magic) == sizeof magic && memcmp(magic, "TZif", sizeof magic) == 0;
}

/* A line holds the local date and time at which an era begins ("-" for the first), and then its offset. */
static bool parse_era(const char *line, struct era *out)
{
    struct tm begins = { 0 }, zone = { 0 };
    bool is_first = *line == '-';

    line = is_first ? line : strptime(line, "%Y-%m-%d\t%H", &begins);
    if (line && *line == ':')
        line = strptime(line, ":%M", &begins);
    line = line ? strchr(line + (is_first ? 2 : 0), '\t') : NULL;
    if (!line || !strptime(line, "\t%z", &zone))
        return false;
    out->offset_ms = SECONDS(zone.tm_gmtoff);
    out->begins_at = is_first ? INT64_MIN : SECONDS(timegm(&begins)) - out->offset_ms;
    return true;
}

bool zone_load(TALLOC_CTX *arena, const char *name, struct zone *out, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *scratch = arena_new(NULL);
    const char *path = arena_printf(scratch, ZONE_FOLDER "%s", name);
    struct process_spec zdump = { .argv = STRINGS("zdump", "-i", "-c", "2000,2100", path) };
    struct process_result result;
    struct era era;

    if (strchr(name, '.') || !is_zone_file(path))
        return error_set(err, ERR_NOT_FOUND, "%s is not a zone in " ZONE_FOLDER ", as Europe/Berlin is", name);
    if (!process_run(scratch, &zdump, NULL, SECONDS(30), &result, err))
        return false;
    *out = (struct zone){ 0 };
    for (const char *line; (line = strsep(&result.output, "\n"));)
        if (parse_era(line, &era))
            *ARRAY_PUSH(arena, out) = era;
    return (result.status == 0 && out->count) || error_set(err, ERR_INVALID, "zdump cannot read %s", path);
}

int64_t zone_moment(const struct zone *zone, int64_t local_ms)
{
    const struct era *era = zone->items, *last = zone->items + zone->count - 1;

    while (era < last && local_ms - era->offset_ms >= era[1].begins_at)
        era++;
    return max_of(local_ms - era->offset_ms, era->begins_at);
}
