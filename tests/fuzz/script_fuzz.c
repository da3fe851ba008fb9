/* Startup scripts. After the script come the files that it names. */
#include <string.h>

#include "common/text.h"
#include "controller/config/script.h"
#include "tests/fuzz/outside.h"

void fuzz(TALLOC_CTX *arena)
{
    const struct script_values values = { "gpu-a", "gpu", 2, "it's {{pool}}", "." };
    const char *script = outside_next(arena);
    struct strings secrets = { 0 };
    struct error err;
    const char *filled = script_fill(arena, script, &values, &secrets, &err);

    if (!filled)
        assert_presentable(err.text);
    else if (!strstr(script, "{{"))
        assert(text_equal(filled, script));
    else if (text_after(script, "{{database}}"))
        assert(text_after(filled, "'it'\\''s {{pool}}'"));
}
