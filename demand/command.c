/* Demand as the output of a user's program. */
#include <string.h>

#include "common/json.h"
#include "common/process.h"
#include "common/text.h"
#include "demand/reading.h"

enum { LONGEST_OUTPUT = 4096 };

struct command_settings {
    struct strings command;
};

static const struct option_spec command_options[] = {
    { OPTION_FIELD(struct command_settings, command), .type = OPTION_COMMAND, .required = true,
      .doc = "A program and its arguments, run without a shell. It prints WAITING, or WAITING RUNNING, or a JSON "
             "object with `waiting` and optionally `running`, `oldest_wait_seconds` and `capped`." },
    { 0 },
};

static bool take_object(TALLOC_CTX *arena, const char *output, struct demand_reading *out, struct error *err)
{
    const cJSON *object = json_parse(arena, output, err);
    const cJSON *member;

    if (!object)
        return false;
    if (!json_member(object, "waiting"))
        return error_set(err, ERR_INVALID, "it has no member named waiting");
    cJSON_ArrayForEach(member, object)
        if (!reading_take_field(out, member->string, cJSON_IsNull(member) ? NULL : json_print(arena, member), err))
            return false;
    return true;
}

static bool take_output(TALLOC_CTX *arena, char *output, struct demand_reading *out, struct error *err)
{
    if (strlen(output) > LONGEST_OUTPUT)
        return error_set(err, ERR_INVALID, "it is longer than %d bytes", LONGEST_OUTPUT);
    text_flatten(output);
    if (!*output)
        return error_set(err, ERR_INVALID, "it is empty");
    if (*output == '{')
        return take_object(arena, output, out, err);

    const char *waiting = strsep(&output, " ");
    const char *running = strsep(&output, " ");

    if (output)
        return error_set(err, ERR_INVALID, "it is not one number, two numbers or a JSON object");
    return reading_take_field(out, "waiting", waiting, err) &&
           reading_take_field(out, "running", text_or(running, "0"), err);
}

static bool command_read(void *source, TALLOC_CTX *arena, struct demand_reading *out, struct error *err)
{
    const struct demand_setup *setup = source;
    const struct command_settings *settings = setup->settings;
    const char *program = settings->command.items[0];
    struct process_result result;

    *out = (struct demand_reading){ 0 };
    if (!process_run(arena, &(struct process_spec){ .argv = settings->command }, NULL, setup->timeout_ms, &result, err))
        return false;
    if (result.status != 0)
        return error_set(err, ERR_UNKNOWN_OUTCOME, "%s %s%s%s", program, process_describe(arena, result.status),
                         *result.errors ? ": " : "", result.errors);
    return take_output(arena, result.output, out, err) || error_wrap(err, "the output of %s", program);
}

const struct demand_source command_source = {
    .name = "command",
    .doc = "Any program that prints the numbers.",
    .options = command_options,
    .settings_size = sizeof(struct command_settings),
    .open = stateless_open,
    .read = command_read,
};
