#include "common/text.h"
#include "controller/events/event.h"
#include "manual/page.h"

static struct entry describe(TALLOC_CTX *arena, const struct event_type *type)
{
    char *doc = arena_strdup(arena, type->doc);

    if (type->advice)
        arena_append(&doc, " %s", type->advice);
    if (type->costly)
        arena_append(&doc, " Repeated every hour.");
    return (struct entry){ type->name, doc, log_level_name(type->severity) };
}

struct page events_page(TALLOC_CTX *arena)
{
    struct section once = { "Things that happen", .doc = "These have the phase `once`." };
    struct section lasting = { "Conditions that last",
                               .doc = "These have the phases `began` and `ended`, and `continues` when repeated." };
    struct page page = {
        .volume = 7,
        .title = "Events",
        .summary = "what gpuscale tells its operators",
        .doc = "Events go to the controller's log and to the database, where `gpuscale events` reads them.",
        .term_heading = "Event",
        .note_heading = "Severity",
    };

    for (const struct event_type *type = event_types; type < event_types + EVENT_KIND_COUNT; type++) {
        struct section *section = type->recovery ? &lasting : &once;

        *ARRAY_PUSH(arena, &section->entries) = describe(arena, type);
    }
    *ARRAY_PUSH(arena, &page.sections) = once;
    *ARRAY_PUSH(arena, &page.sections) = lasting;
    return page;
}
