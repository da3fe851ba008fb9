#include "controller/config/alerts.h"

#include "common/text.h"

static const struct channel_type *choose_type(const struct reader *reader, const config_setting_t *group)
{
    const char **names = ARENA_ARRAY(reader->arena, const char *, channel_type_count + 1);

    for (size_t i = 0; i < channel_type_count; i++)
        names[i] = channel_types[i]->name;

    int index = reader_choose(reader, group, "type", names);

    return index < 0 ? NULL : channel_types[index];
}

static const char *free_name(TALLOC_CTX *arena, const struct config *config, const char *stem)
{
    const char *name = stem;

    for (int number = 2; config_channel(config, name); number++)
        name = arena_printf(arena, "%s-%d", stem, number);
    return name;
}

static void channel_load(const struct reader *reader, const config_setting_t *group, const struct channel_type *type,
                         struct config *config)
{
    void *settings = arena_alloc(reader->arena, 1, type->settings_size);
    struct channel channel = { .type = type, .settings = settings };
    const struct binding bindings[] = { { channel_options, &channel }, { type->options, settings } };
    struct error err;

    if (reader_fill(reader, group, bindings, COUNT_OF(bindings)) && !type->check(settings, &err))
        problems_add(reader->problems, reader_line(group, NULL), "%s", err.text);
    if (channel.events.count && !channel_check_events(&channel, &err))
        problems_add(reader->problems, reader_line(group, "events"), "%s", err.text);
    if (!channel.name)
        channel.name = free_name(reader->arena, config, type->name);
    else if (config_channel(config, channel.name))
        problems_add(reader->problems, reader_line(group, "name"), "there is already a channel %s", channel.name);
    *ARRAY_PUSH(reader->arena, &config->channels) = channel;
}

static void check_ping_url(const struct reader *reader, const config_setting_t *root, struct secret secret)
{
    SCOPED(arena) TALLOC_CTX *scratch = arena_new(NULL);
    struct error warned_already;
    const char *url = secret.source ? secret_read(scratch, secret, &warned_already) : NULL;

    if (url && !text_after(url, "https://") && !text_after(url, "http://"))
        problems_add(reader->problems, reader_line(root, "ping_url"), "ping_url must start with https:// or http://");
}

void alerts_load(const struct reader *reader, const config_setting_t *root, struct config *config)
{
    struct groups groups = reader_groups(reader, root, "alerts");

    check_ping_url(reader, root, config->ping_url);
    if (groups.count > MOST_CHANNELS) {
        problems_add(reader->problems, reader_line(root, "alerts"), "alerts takes at most %d channels", MOST_CHANNELS);
        return;
    }
    ARRAY_EACH(group, &groups) {
        const struct channel_type *type = choose_type(reader, *group);

        if (type)
            channel_load(reader, *group, type, config);
    }
}
