#include "providers/aws/xml.h"

#include <expat.h>
#include <string.h>

/* A page of a thousand instances is some 400,000 pieces: elements and runs of text. */
enum { DEEPEST = 32, MOST_PIECES = 2000000 };

struct builder {
    TALLOC_CTX *arena;
    XML_Parser parser;
    bool refused;
    size_t pieces;
    size_t depth;
    struct {
        struct xml *element;
        struct xml **next_child;
    } open[DEEPEST];
};

static void refuse(struct builder *builder)
{
    builder->refused = true;
    XML_StopParser(builder->parser, XML_FALSE);
}

/* Expat may still call back after it was told to stop. */
static bool has_room(struct builder *builder)
{
    if (++builder->pieces > MOST_PIECES || builder->depth + 1 == DEEPEST)
        refuse(builder);
    return !builder->refused;
}

static void open_element(void *context, const char *name, const char **attributes)
{
    struct builder *builder = context;

    (void)attributes;
    if (!has_room(builder))
        return;

    struct xml *element = ARENA_NEW(builder->arena, struct xml);

    element->name = arena_strdup(builder->arena, name);
    *builder->open[builder->depth].next_child = element;
    builder->open[builder->depth].next_child = &element->next;
    builder->depth++;
    builder->open[builder->depth].element = element;
    builder->open[builder->depth].next_child = &element->first_child;
}

static void close_element(void *context, const char *name)
{
    struct builder *builder = context;

    (void)name;
    if (!builder->refused)
        builder->depth--;
}

static void add_text(void *context, const char *text, int length)
{
    struct builder *builder = context;
    struct xml *element = builder->open[builder->depth].element;

    if (!has_room(builder) || element->first_child)
        return;
    if (element->text)
        arena_append(&element->text, "%s", arena_strndup(builder->arena, text, (size_t)length));
    else
        element->text = arena_strndup(builder->arena, text, (size_t)length);
}

/* AWS sends none, and its entities could expand without limit. */
static void refuse_doctype(void *context, const char *name, const char *system_id, const char *public_id, int subset)
{
    (void)name, (void)system_id, (void)public_id, (void)subset;
    refuse(context);
}

const struct xml *xml_parse(TALLOC_CTX *arena, const char *text, struct error *err)
{
    struct xml *root = NULL;
    struct builder builder = {
        .arena = arena,
        .parser = must_allocate(XML_ParserCreate("UTF-8")),
        .open = { { .next_child = &root } },
    };

    XML_SetUserData(builder.parser, &builder);
    XML_SetElementHandler(builder.parser, open_element, close_element);
    XML_SetCharacterDataHandler(builder.parser, add_text);
    XML_SetStartDoctypeDeclHandler(builder.parser, refuse_doctype);

    bool parsed = XML_Parse(builder.parser, text, (int)strlen(text), XML_TRUE) == XML_STATUS_OK;

    XML_ParserFree(builder.parser);
    if (parsed)
        return root;
    error_set(err, ERR_UNKNOWN_OUTCOME, "the reply is not the XML of an AWS service");
    return NULL;
}

const struct xml *xml_find(const struct xml *element, const char *path)
{
    size_t length = strcspn(path, "/");

    for (const struct xml *child = element ? element->first_child : NULL; child; child = child->next)
        if (strncmp(child->name, path, length) == 0 && child->name[length] == '\0')
            return path[length] ? xml_find(child, path + length + 1) : child;
    return NULL;
}

const char *xml_text(const struct xml *element, const char *path)
{
    const struct xml *found = xml_find(element, path);

    return found ? found->text : NULL;
}

const struct xml *xml_items(const struct xml *element, const char *path)
{
    const struct xml *found = xml_find(element, path);

    return found ? found->first_child : NULL;
}
