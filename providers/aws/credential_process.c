#include "providers/aws/credential_process.h"

#include <string.h>

#include "common/clock.h"
#include "common/duration.h"
#include "common/process.h"

/* For keys that come without an expiry: the program may be too slow to run for each call. */
#define ASSUMED_LIFE_MS HOURS(1)

/* Copies one word, without its quotes and backslashes, and returns what follows. NULL if a quote is left open. */
static const char *copy_word(const char *in, char *out)
{
    char quote = '\0';

    for (; *in && (quote || !strchr(" \t", *in)); in++) {
        if (*in == quote)
            quote = '\0';
        else if (!quote && strchr("'\"", *in))
            quote = *in;
        else if (*in == '\\' && in[1] && (!quote || (quote == '"' && strchr("\"\\", in[1]))))
            *out++ = *++in;
        else
            *out++ = *in;
    }
    return quote ? NULL : in + strspn(in, " \t");
}

/* As the AWS CLI does it: a shell's quoting, and none of its expansions. */
static bool split_words(TALLOC_CTX *arena, const char *command, struct strings *out)
{
    char *words = ARENA_ARRAY(arena, char, strlen(command) + 1);

    while (command && *command) {
        command = copy_word(command, words);
        *ARRAY_PUSH(arena, out) = words;
        words += strlen(words) + 1;
    }
    return command;
}

bool credential_process_run(const struct aws *aws, TALLOC_CTX *arena, const char *command, struct aws_keys *out,
                            struct error *err)
{
    struct process_spec spec = { 0 };
    struct process_result result;
    double version = 0;

    if (!split_words(arena, command, &spec.argv))
        return error_set(err, ERR_DENIED, "credential_process has a quote that is not closed");
    if (!process_run(arena, &spec, NULL, aws_timeout_ms(aws), &result, err))
        return error_wrap(err, "credential_process");
    if (result.status != 0)
        return error_set(err, ERR_DENIED, "credential_process %s: %s", process_describe(arena, result.status),
                         result.errors);

    const cJSON *json = json_parse(arena, result.output, err);

    if (!json_number(json, "Version", &version) || version != 1)
        return error_set(err, ERR_DENIED, "credential_process must print JSON with \"Version\": 1");
    if (!keys_from_json(json, "SessionToken", out, err))
        return error_wrap(err, "credential_process");
    if (!out->expires_ms)
        out->expires_ms = clock_wall_ms() + ASSUMED_LIFE_MS;
    return true;
}
