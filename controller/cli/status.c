#include "controller/store/status.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/duration.h"
#include "common/number.h"
#include "common/text.h"
#include "controller/cli/command.h"
#include "controller/cli/output.h"
#include "controller/cli/summary.h"

static struct duration_text age_of(const cJSON *status, const char *timestamp)
{
    int64_t now = 0, then = 0;

    timestamp_parse(json_string(status, "now"), &now);
    timestamp_parse(timestamp, &then);
    return duration_format(max_of(now - then, 0));
}

static void print_head(const cJSON *status)
{
    const char *cluster = json_string(status, "cluster"), *leader = json_string(status, "leader");
    const char *passed_at = json_string(status, "passed_at");

    if (!passed_at)
        output_line(0, "No controller has made a pass yet.");
    else if (leader)
        output_line(0, "Cluster %s, led by %s. The last pass was %s ago.", cluster, leader,
                    age_of(status, passed_at).text);
    else
        output_line(0, "Cluster %s has NO LEADER: nothing is launched or released. The sums are from %s ago.", cluster,
                    age_of(status, passed_at).text);
    if (number_at(status, "cost_per_hour") > 0 || number_at(status, "spent_this_month") > 0)
        output_line(0, "The machines cost %.2f an hour, and %.2f so far this month.",
                    number_at(status, "cost_per_hour"), number_at(status, "spent_this_month"));
    putchar('\n');
}

static const char *usage_of(TALLOC_CTX *arena, const cJSON *row)
{
    return arena_printf(arena, "%.0f/%.0f", number_at(row, "busy"), number_at(row, "slots"));
}

static void print_machines(const cJSON *status, const cJSON *pool)
{
    static const struct output_column columns[] = {
        { "MACHINE", "name" },    { "STATE", "state" },   { "FOR", "age" },
        { "BUSY", "usage" },      { "TARGET", "target" }, { "PLACE", "place" },
        { "ADDRESS", "address" }, { "WHY", "why" },       { 0 },
    };
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    cJSON *machines = json_array(pool, "machines"), *machine;

    cJSON_ArrayForEach(machine, machines) {
        bool is_ready = text_equal(json_string(machine, "state"), "ready");

        json_add_string(machine, "age", age_of(status, json_string(machine, "changed_at")).text);
        json_add_string(machine, "usage", usage_of(arena, machine));
        json_add_string(machine, "why",
                        text_or(json_string(machine, "trouble"), is_ready ? NULL : json_string(machine, "reason")));
    }
    output_table(2, columns, machines);
}

/* A healthy listener on one of our machines has been told of in its machine's row. */
static void print_listeners(const cJSON *status, const cJSON *pool)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    const cJSON *listeners = json_array(pool, "listeners"), *listener;

    cJSON_ArrayForEach(listener, listeners) {
        const char *machine = json_string(listener, "machine"), *unhealthy = json_string(listener, "unhealthy");
        const char *name = text_or(json_string(listener, "name"), json_string(listener, "id"));
        const char *who = machine ? arena_printf(arena, "Listener %s on %s", name, machine)
                                  : arena_printf(arena, "External listener %s", name);

        if (cJSON_IsTrue(json_member(listener, "silent")))
            output_line(2, "%s: silent for %s", who, age_of(status, json_string(listener, "heard_at")).text);
        else if (unhealthy)
            output_line(2, "%s: unhealthy: %s", who, unhealthy);
        else if (!machine)
            output_line(2, "%s: %s busy", who, usage_of(arena, listener));
    }
}

static void print_status(const cJSON *status)
{
    const cJSON *pools = json_array(status, "pools"), *pool;

    print_head(status);
    summary_print_conditions(status);
    cJSON_ArrayForEach(pool, pools) {
        summary_print_sums(pool);
        summary_print_obstacles(pool);
        print_machines(status, pool);
        print_listeners(status, pool);
        if (pool->next)
            putchar('\n');
    }
}

static int run(struct invocation *invocation)
{
    struct pg *pg = invocation_connect(invocation);
    struct error err;

    if (!pg)
        return EXIT_FAILURE;

    const cJSON *status = store_status(pg, invocation->arena, &err);

    if (!status)
        return command_fail(&err);
    if (invocation->json)
        output_json(status);
    else
        print_status(status);
    return EXIT_SUCCESS;
}

const struct command status_command = {
    .name = "status",
    .summary = "Show the leader, the pools and their machines, and why work waits",
    .doc = "Shows who leads, each pool's demand and machines, and whatever makes work wait or keeps a machine.\n"
           "It reads the database alone: the sums are those of the leader's last pass.",
    .prints_json = true,
    .run = run,
};
