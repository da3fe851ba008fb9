#include "controller/planner/adoption.h"

#include "common/text.h"
#include "controller/planner/member.h"
#include "controller/planner/naming.h"

static struct machine record_of(const struct pass *pass, const struct provider_config *provider,
                                const struct instance *instance)
{
    bool is_down = instance->state == INSTANCE_STOPPING || instance->state == INSTANCE_STOPPED;

    return (struct machine){
        .name = instance->name,
        .provider = provider->name,
        .place = instance->place,
        .machine_type = instance->machine_type,
        .spot = instance->spot,
        .slots = 1,
        .id = instance->id,
        .address = instance->address,
        .state = is_down ? MACHINE_PARKED : MACHINE_BOOTING,
        .reason = is_down ? "it was found stopped" : "it was found running",
        .seen_at = pass->now,
        .running_at = instance->state == INSTANCE_RUNNING ? pass->now : 0,
    };
}

static void borrow(struct pass *pass, const struct provider_config *provider, const struct instance *instance)
{
    struct machine machine = record_of(pass, provider, instance);

    ARRAY_EACH(pool, &pass->config->pools)
        ARRAY_EACH(target, &pool->targets)
            if (target->provider == provider && strings_contain(&target->spec.instances, instance->name)) {
                machine.pool = pool->name;
                machine.target = target->name;
            }
    machine.borrowed = true;
    /* One that is still stopping cannot be started yet. */
    if (machine.pool && instance->state != INSTANCE_STOPPING)
        pass_add(pass, &machine);
}

static const char *likeliest_target(const struct pool *pool, const struct provider_config *provider,
                                    const struct instance *instance)
{
    const char *name = NULL;
    int best = 0;

    ARRAY_EACH(target, &pool->targets) {
        const char *type = target->spec.machine_type;
        int likeness = 1 + 2 * text_equal(type, instance->machine_type) + (target->spec.spot == instance->spot);

        if (target->provider == provider && !target->spec.instances.count && likeness > best &&
            (!type || !instance->machine_type || text_equal(type, instance->machine_type))) {
            name = target->name;
            best = likeness;
        }
    }
    return name;
}

static void adopt(struct pass *pass, const struct provider_config *provider, const struct instance *instance)
{
    struct machine machine = record_of(pass, provider, instance);
    const struct pool *pool =
        instance->pool ? config_pool(pass->config, instance->pool) : pool_of_name(pass->config, instance->name);

    machine.pool = pool ? pool->name : text_or(instance->pool, "unknown");
    machine.target = pool ? likeliest_target(pool, provider, instance) : NULL;

    struct member *member = pass_add(pass, &machine);

    member_act(pass, member, ACTION_ADOPT, "it bears our mark and has no record");
    member_tell(pass, member, EVENT_MACHINE_ADOPTED, "bears our mark and had no record, so it is adopted");
}

static void add_twin(struct pass *pass, const struct member *original, const struct provider_config *provider,
                     const struct instance *instance)
{
    struct machine machine = record_of(pass, provider, instance);

    machine.name = pass_text(pass, "%s~%s", instance->name, instance->id);
    machine.twin_of = instance->name;
    machine.pool = original->machine.pool;
    machine.target = original->machine.target;
    machine.price = original->machine.price;
    machine.state = MACHINE_DRAINING;
    machine.reason = "it is a duplicate";
    if (pass_member(pass, machine.name))
        return;

    struct member *twin = pass_add(pass, &machine);

    member_act(pass, twin, ACTION_DRAIN, machine.reason);
    member_tell(pass, twin, EVENT_MACHINE_DUPLICATED, "is a duplicate, and is removed once no job can be on it");
    pass->plan.wake_at = pass->now;
}

void adoption_consider(struct pass *pass, const struct provider_config *provider, const struct instance *instance)
{
    if (!instance->id || instance->state == INSTANCE_GONE ||
        instance_is_foreign(&pass->snapshot->installation, instance))
        return;

    struct member *namesake = pass_member(pass, instance->name);

    /* Two providers may see the same machine, and one that was renamed takes its machines along. */
    if (namesake && text_equal(namesake->machine.id, instance->id)) {
        if (!namesake->provider) {
            namesake->machine.provider = provider->name;
            namesake->machine.scope = provider->scope;
            pass->plan.wake_at = pass->now;
        }
    } else if (!instance->installation) {
        if (!namesake)
            borrow(pass, provider, instance);
    } else if (!namesake) {
        adopt(pass, provider, instance);
    } else if (namesake->machine.id && namesake->machine.state != MACHINE_GONE) {
        add_twin(pass, namesake, provider, instance);
    }
}

void adoption_mark_twins(struct pass *pass)
{
    ARRAY_EACH(member, &pass->members)
        (*member)->machine.has_twin = false;
    ARRAY_EACH(member, &pass->members) {
        const struct machine *twin = &(*member)->machine;
        struct member *original = twin->twin_of && machine_is_present(twin) ? pass_member(pass, twin->twin_of) : NULL;

        if (original)
            original->machine.has_twin = true;
    }
}
