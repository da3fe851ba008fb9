#include "providers/survey.h"

#include "common/text.h"

struct map *survey_known(TALLOC_CTX *arena, const struct survey *survey)
{
    struct map *known = map_new(arena, survey->known.count);

    ARRAY_EACH(machine, &survey->known)
        map_put(known, machine->name, machine);
    return known;
}

struct map *survey_borrowed(TALLOC_CTX *arena, const struct survey *survey)
{
    struct map *names = map_new(arena, 0);

    ARRAY_EACH(machine, &survey->known)
        if (machine->borrowed)
            map_put(names, text_or(machine->id, machine->name), arena_strdup(arena, machine->name));
    ARRAY_EACH(target, &survey->targets)
        ARRAY_EACH(name, &(*target)->instances)
            map_put(names, *name, arena_strdup(arena, *name));
    return names;
}
