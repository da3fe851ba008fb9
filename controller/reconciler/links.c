#include "controller/reconciler/links.h"

#include "common/log.h"
#include "common/text.h"
#include "controller/config/script.h"
#include "controller/store/database.h"

struct links {
    struct leader *leader;
    void **clouds;   /* by provider_config.index */
    void ***sources; /* by pool.index, and then like pool.demand */
};

/* Of the errand that this thread is on. A provider may make several requests for one. */
static _Thread_local int64_t errand_epoch;

static bool still_leading(void *leader)
{
    return !leader || leader_epoch(leader) == errand_epoch;
}

static struct http *open_http(struct links *links, TALLOC_CTX *owner, int64_t timeout_ms)
{
    struct http *http = http_open(owner, timeout_ms);

    http_require(http, still_leading, links->leader);
    return http;
}

static void *open_cloud(struct links *links, const struct config *config, const struct provider_config *provider,
                        const char *database)
{
    struct provider_setup *setup = ARENA_NEW(links, struct provider_setup);

    *setup = (struct provider_setup){
        .name = provider->name,
        .cluster = config->cluster,
        .database = database,
        .endpoint = provider->endpoint,
        .timeout_ms = provider->timeout_ms,
        .settings = provider->settings,
        .http = open_http(links, setup, provider->timeout_ms),
    };
    return provider->type->open(setup, setup);
}

static void *open_source(struct links *links, const struct demand_config *demand, const char *database)
{
    struct demand_setup *setup = ARENA_NEW(links, struct demand_setup);

    *setup = (struct demand_setup){
        .settings = demand->settings,
        .timeout_ms = demand->timeout_ms,
        .http = open_http(links, setup, demand->timeout_ms),
        .database = database,
        .cloud = demand->provider ? links->clouds[demand->provider->index] : NULL,
    };
    return demand->type->open(setup, setup);
}

struct links *links_open(TALLOC_CTX *owner, const struct config *config, struct leader *leader)
{
    struct links *links = ARENA_NEW(owner, struct links);
    struct error reported_elsewhere;
    const char *database = text_or(database_conninfo(links, config, &reported_elsewhere), config->database.source);

    links->leader = leader;
    links->clouds = ARENA_ARRAY(links, void *, config->providers.count);
    links->sources = ARENA_ARRAY(links, void **, config->pools.count);
    ARRAY_EACH(provider, &config->providers)
        links->clouds[provider->index] = open_cloud(links, config, provider, database);
    ARRAY_EACH(pool, &config->pools) {
        links->sources[pool->index] = ARENA_ARRAY(links, void *, pool->demand.count);
        for (size_t i = 0; i < pool->demand.count; i++)
            if (pool->demand.items[i].type->open)
                links->sources[pool->index][i] = open_source(links, &pool->demand.items[i], database);
    }
    return links;
}

/* Secrets are filled in only here, on the way out, so that they are never stored. */
static bool make_request(struct errand *errand, TALLOC_CTX *scratch, struct create_request *out,
                         struct strings *secrets)
{
    const struct target *target = errand->target;
    const struct script_values values = {
        .machine = errand->machine.name,
        .pool = errand->pool->name,
        .slots = target->slots,
        .database = database_conninfo(scratch, errand->config, &errand->failure),
        .folder = errand->config->folder,
    };

    *out = (struct create_request){
        .mark = errand->survey.mark,
        .name = errand->machine.name,
        .token = errand->machine.token,
        .pool = errand->pool->name,
        .target = &target->spec,
        .slots = target->slots,
        .place = errand->machine.place,
    };
    if (!values.database || !target->startup_script)
        return values.database != NULL;
    out->startup_script = script_fill(scratch, target->startup_script, &values, secrets, &errand->failure);
    return out->startup_script || error_wrap(&errand->failure, "the startup script");
}

/* Or rehearses it. A refusal may quote the script, and goes into the log, the events and the alerts. */
static bool create(void *cloud, struct errand *errand)
{
    SCOPED(arena) TALLOC_CTX *scratch = arena_new(NULL);
    const struct provider *type = errand->provider->type;
    struct create_request request;
    struct strings secrets = { 0 };

    if (!make_request(errand, scratch, &request, &secrets))
        return false;

    bool ok = errand->kind == ERRAND_REHEARSAL
                  ? !type->rehearse || type->rehearse(cloud, errand, &request, &errand->failure)
                  : type->create(cloud, errand, &request, &errand->id, &errand->failure);

    ARRAY_EACH(secret, &secrets)
        secret_mask(errand->failure.text, *secret);
    return ok;
}

static bool call(void *cloud, struct errand *errand)
{
    const struct provider *type = errand->provider->type;

    switch (errand->call) {
    case CALL_CREATE:
        return create(cloud, errand);
    case CALL_START:
        return type->start(cloud, errand, &errand->machine, &errand->failure);
    case CALL_STOP:
        return type->stop(cloud, errand, &errand->machine, &errand->failure);
    default:
        return type->destroy(cloud, errand, &errand->machine, &errand->failure);
    }
}

static bool list(void *cloud, struct errand *errand)
{
    SCOPED(arena) TALLOC_CTX *scratch = arena_new(NULL);
    const struct provider *type = errand->provider->type;
    struct error err;

    if (!type->list(cloud, errand, &errand->survey, &errand->listing, &errand->failure))
        return false;
    if (errand->tidies && type->tidy && !type->tidy(cloud, scratch, &errand->survey, &errand->listing, &err))
        log_warning("provider %s: removing what its machines left behind: %s", errand->provider->name, err.text);
    return true;
}

static bool perform(const struct links *links, struct errand *errand)
{
    if (errand->kind == ERRAND_DEMAND) {
        void *source = links->sources[errand->pool->index][errand->demand - errand->pool->demand.items];

        return errand->demand->type->read(source, errand, &errand->reading, &errand->failure);
    }

    const struct provider_config *provider = errand->provider;
    void *cloud = links->clouds[provider->index];

    if (errand->kind == ERRAND_QUOTAS)
        return provider->type->quotas(cloud, errand, &provider->targets, &errand->quotas, &errand->failure);
    if (errand->kind == ERRAND_REHEARSAL)
        return create(cloud, errand);
    return errand->kind == ERRAND_LIST ? list(cloud, errand) : call(cloud, errand);
}

void links_perform(const struct links *links, struct errand *errand)
{
    errand_epoch = errand->epoch;
    errand->ok = still_leading(links->leader)
                     ? perform(links, errand)
                     : error_set(&errand->failure, ERR_UNREACHABLE, "this controller no longer leads");
}
