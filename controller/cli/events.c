#include <stdlib.h>

#include "common/duration.h"
#include "controller/cli/command.h"
#include "controller/cli/output.h"
#include "controller/store/query.h"

/* clang-format off */
static const char select_events[] =
    "SELECT * FROM ("
    "    SELECT id, " UTC("e.at") " AS at, name, phase, severity, pool, machine, message, advice"
    "    FROM gpuscale.events e"
    "    WHERE ($1::text IS NULL OR pool = $1) AND ($2::text IS NULL OR machine = $2)"
    "      AND e.at >= now() - $3::float8 * interval '1 millisecond'"
    "    ORDER BY id DESC LIMIT $4) latest "
    "ORDER BY id";
/* clang-format on */

static void print_event(const cJSON *event)
{
    output_line(0, "%s %s %s: %s", json_string(event, "at"), json_string(event, "severity"), json_string(event, "name"),
                json_string(event, "message"));
    if (json_string(event, "advice"))
        output_line(4, "%s", json_string(event, "advice"));
}

static int run(struct invocation *invocation)
{
    TALLOC_CTX *arena = invocation->arena;
    int64_t limit = invocation->json || flag_value(invocation, "since") ? 10000 : 50, since_ms = DAYS(3650);
    struct error err;

    if (!flag_integer(invocation, "limit", 1, 1000000, &limit) || !flag_duration(invocation, "since", &since_ms))
        return EXIT_USAGE;

    struct pg *pg = invocation_connect(invocation);

    if (!pg)
        return EXIT_FAILURE;

    cJSON *events = query_json(pg, arena, select_events,
                               PG_ARGUMENTS(flag_value(invocation, "pool"), flag_value(invocation, "machine"),
                                            pg_number(arena, since_ms), pg_number(arena, limit)),
                               &err);
    cJSON *document = json_object_new(arena), *event;

    if (!events)
        return command_fail(&err);
    cJSON_AddItemReferenceToObject(document, "events", events);
    if (invocation->json)
        output_json(document);
    else
        cJSON_ArrayForEach(event, events)
            print_event(event);
    return EXIT_SUCCESS;
}

const struct command events_command = {
    .name = "events",
    .summary = "Show what happened, and why",
    .doc = "Shows the latest events, oldest first. They are kept for `retention`.",
    .flags =
        (const struct flag[]){
            { "pool", "POOL", "Only those of this pool." },
            { "machine", "NAME", "Only those of this machine." },
            { "since", "DURATION", "Only those of this last while, such as 2h." },
            { "limit", "N", "At most this many: by default 50, or 10000 with --since or --json." },
            { 0 },
        },
    .prints_json = true,
    .run = run,
};
