#include <stdlib.h>

#include "common/number.h"
#include "common/process.h"
#include "controller/cli/command.h"
#include "controller/cli/output.h"
#include "controller/store/query.h"

/* clang-format off */
static const char select_jobs[] =
    "SELECT * FROM ("
    "    SELECT id, pool, key, state, slots, priority, attempts, max_attempts, machine, payload, result, error,"
    "           " UTC("submitted_at") " AS submitted_at, " UTC("run_at") " AS run_at,"
    "           " UTC("started_at") " AS started_at, " UTC("finished_at") " AS finished_at"
    "    FROM gpuscale.jobs"
    "    WHERE ($1::bigint IS NULL OR id = $1) AND ($2::text IS NULL OR pool = $2) AND ($3::text IS NULL OR state = $3)"
    "    ORDER BY id DESC LIMIT $4) latest "
    "ORDER BY id";
/* clang-format on */

static void print_list(const cJSON *jobs)
{
    static const struct output_column columns[] = {
        { "JOB", "id" },          { "POOL", "pool" },         { "STATE", "state" },
        { "SLOTS", "slots" },     { "ATTEMPTS", "attempts" }, { "SUBMITTED", "submitted_at" },
        { "MACHINE", "machine" }, { "ERROR", "error" },       { 0 },
    };

    if (!jobs->child)
        output_line(0, "There are no such jobs.");
    output_table(0, columns, jobs);
}

static void print_one(const cJSON *job)
{
    const cJSON *field;

    cJSON_ArrayForEach(field, job)
        if (cJSON_IsNumber(field))
            output_line(0, "%s: %.0f", field->string, field->valuedouble);
        else if (field->valuestring)
            output_line(0, "%s: %s", field->string, field->valuestring);
}

static bool cancel(struct pg *pg, const char *id, struct error *err)
{
    const PGresult *rows = pg_query(pg, pg, "SELECT gpuscale.cancel($1)", PG_ARGUMENTS(id), err);

    return rows && (pg_bool(rows, 0, 0) || error_set(err, ERR_NOT_FOUND, "job %s neither waits nor runs", id));
}

static int show(const struct invocation *invocation, const char *id, int64_t limit)
{
    struct pg *pg = invocation_connect(invocation);
    cJSON *document = json_object_new(invocation->arena);
    struct error err;

    if (!pg)
        return EXIT_FAILURE;
    if (flag_value(invocation, "cancel") && !cancel(pg, id, &err))
        return command_fail(&err);

    cJSON *jobs = query_json(pg, invocation->arena, select_jobs,
                             PG_ARGUMENTS(id, flag_value(invocation, "pool"), flag_value(invocation, "state"),
                                          pg_number(invocation->arena, limit)),
                             &err);

    if (!jobs || (id && !jobs->child && !error_set(&err, ERR_NOT_FOUND, "there is no job %s", id)))
        return command_fail(&err);
    cJSON_AddItemReferenceToObject(document, "jobs", jobs);
    if (invocation->json)
        output_json(document);
    else if (id)
        print_one(jobs->child);
    else
        print_list(jobs);
    return EXIT_SUCCESS;
}

static int run(struct invocation *invocation)
{
    const char *id = invocation->operands.count ? invocation->operands.items[0] : NULL;
    const char *state = flag_value(invocation, "state");
    int64_t limit = 50, number;

    if (!flag_integer(invocation, "limit", 1, 1000000, &limit))
        return EXIT_USAGE;
    if (id ? !integer_parse(id, 1, INT64_MAX, &number) : flag_value(invocation, "cancel") != NULL)
        return command_misuse(invocation, "name a job by its number");
    if (state && !strings_contain(&STRINGS("waiting", "running", "done", "failed", "cancelled"), state))
        return command_misuse(invocation, "--state must be waiting, running, done, failed or cancelled");
    return show(invocation, id, limit);
}

const struct command jobs_command = {
    .name = "jobs",
    .operands = "[JOB]",
    .most_operands = 1,
    .summary = "Show the jobs of the built-in queue, or cancel one",
    .doc = "Lists the latest jobs of the built-in queue, or shows all of one, with its payload and result.\n"
           "Finished jobs are kept for `retention`.",
    .flags =
        (const struct flag[]){
            { "pool", "POOL", "Only those of this pool." },
            { "state", "STATE", "Only those that are waiting, running, done, failed or cancelled." },
            { "limit", "N", "At most this many; 50 by default." },
            { "cancel", NULL, "Cancel JOB. If it runs, its worker ends it." },
            { 0 },
        },
    .prints_json = true,
    .run = run,
};
