#include "controller/store/schema.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"
#include "controller/cli/command.h"
#include "controller/store/database.h"

/* NULL unless the configuration's connection string names a user. */
static const char *controllers_role(const struct invocation *invocation)
{
    struct error ignored;
    const char *conninfo = database_conninfo(invocation->arena, invocation->config, &ignored), *role = NULL;
    PQconninfoOption *options = conninfo ? PQconninfoParse(conninfo, NULL) : NULL;

    for (const PQconninfoOption *option = options; option && option->keyword; option++)
        if (text_equal(option->keyword, "user"))
            role = arena_strdup(invocation->arena, option->val);
    PQconninfoFree(options);
    return role;
}

static int run(struct invocation *invocation)
{
    const char *owner = flag_value(invocation, "owner");

    if (!owner && flag_value(invocation, "config")) {
        if (!invocation_load(invocation))
            return EXIT_FAILURE;
        owner = controllers_role(invocation);
    }
    fputs(schema_script(invocation->arena, owner), stdout);
    return EXIT_SUCCESS;
}

const struct command schema_command = {
    .name = "schema",
    .summary = "Print the SQL of the schema, for an administrator to apply",
    .doc = "Prints the SQL that creates the schema or brings it up to date, for when the controller's role may not.\n"
           "It is safe to apply at any time. It grants the roles gpuscale_client and gpuscale_worker their functions,\n"
           "if they exist.",
    .flags =
        (const struct flag[]){
            { "owner", "ROLE", "The controller's role. By default that of -c FILE, or else whoever applies the SQL." },
            { 0 },
        },
    .config = CONFIG_ON_DEMAND,
    .run = run,
};
