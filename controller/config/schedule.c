#include "controller/config/schedule.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "common/duration.h"
#include "common/number.h"
#include "common/text.h"
#include "controller/config/options.h"

/* From 0 for Monday, or -1. Any start of its name of three letters or more will do. */
static int weekday_of(const char *text, size_t length)
{
    static const char *const names[] = { "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday" };

    for (int day = 0; day < 7; day++)
        if (length >= 3 && strncasecmp(text, names[day], length) == 0)
            return day;
    return -1;
}

/* "mon", or a range such as "mon-fri" or "fri-mon". */
static bool add_days(struct schedule *schedule, const char *text)
{
    const char *dash = strchrnul(text, '-');
    int first = weekday_of(text, (size_t)(dash - text));
    int last = *dash ? weekday_of(dash + 1, strlen(dash + 1)) : first;

    if (first < 0 || last < 0)
        return false;
    for (int day = first; day != last; day = (day + 1) % 7)
        schedule->weekdays[day] = true;
    schedule->weekdays[last] = true;
    return true;
}

static void read_time(const struct reader *reader, const config_setting_t *group, const char *key, const char *text,
                      int64_t *out_ms)
{
    const char *colon = strchr(text, ':');
    int64_t hours, minutes;

    if (colon && strlen(colon + 1) == 2 && integer_parse(colon + 1, 0, 59, &minutes) &&
        integer_parse(arena_strndup(reader->arena, text, (size_t)(colon - text)), 0, minutes ? 23 : 24, &hours))
        *out_ms = HOURS(hours) + MINUTES(minutes);
    else
        problems_add(reader->problems, reader_line(group, key), "%s must be a time from \"00:00\" to \"24:00\"", key);
}

static void check_bounds(const struct reader *reader, const config_setting_t *group, const struct schedule *schedule,
                         const struct pool *pool)
{
    int64_t max = min_of(schedule->max, pool->max);

    if (!config_setting_get_member(group, "min") && !config_setting_get_member(group, "max"))
        problems_add(reader->problems, reader_line(group, NULL), "a schedule needs a min, a max or both");
    if (schedule->min > max)
        problems_add(reader->problems, reader_line(group, "min"), "min must not be above max, which is %" PRId64, max);
}

/* Reading a zone takes a process, and a pool's schedules mostly share one. */
static void find_zone(const struct reader *reader, const config_setting_t *group, struct schedule *schedule,
                      const struct pool *pool)
{
    struct error err;

    ARRAY_EACH(other, &pool->schedules)
        if (text_equal(other->zone_name, schedule->zone_name))
            schedule->zone = other->zone;
    if (!schedule->zone.count && !zone_load(reader->arena, schedule->zone_name, &schedule->zone, &err))
        problems_add(reader->problems, reader_line(group, "zone"), "%s", err.text);
}

void schedule_load(const struct reader *reader, const config_setting_t *group, struct pool *pool)
{
    struct schedule schedule = { .max = MOST_MACHINES };

    if (!reader_fill(reader, group, &(struct binding){ schedule_options, &schedule }, 1))
        return;
    ARRAY_EACH(days, &schedule.days)
        if (!add_days(&schedule, *days))
            problems_add(reader->problems, reader_line(group, "days"),
                         "days must be weekdays or ranges of them, as in [\"mon-fri\", \"sun\"]");
    read_time(reader, group, "from", schedule.from, &schedule.from_ms);
    read_time(reader, group, "to", schedule.to, &schedule.to_ms);
    if (schedule.to_ms <= schedule.from_ms)
        schedule.to_ms += DAYS(1);
    check_bounds(reader, group, &schedule, pool);
    find_zone(reader, group, &schedule, pool);
    schedule.label =
        arena_printf(reader->arena, "the schedule from %s to %s (%s)", schedule.from, schedule.to, schedule.zone_name);
    *ARRAY_PUSH(reader->arena, &pool->schedules) = schedule;
}
