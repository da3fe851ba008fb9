/* The API has no dry run, so a rehearsal reads what a create depends on. */
#include "providers/paperspace/rehearse.h"

#include "common/text.h"
#include "providers/paperspace/api.h"
#include "providers/paperspace/list.h"
#include "providers/paperspace/room.h"
#include "providers/paperspace/scripts.h"
#include "providers/paperspace/settings.h"

/* Not every description of the API has this call, so only a clear no counts. */
static bool check_standing(const struct provider_setup *setup, TALLOC_CTX *arena, struct error *err)
{
    const cJSON *standing = paperspace_call(setup, arena, "GET", "/billing/account-standing", NULL, err);
    const char *message = cJSON_GetStringValue(cJSON_GetArrayItem(json_array(standing, "messages"), 0));

    return !cJSON_IsFalse(json_member(standing, "isInGoodStanding")) ||
           error_set(err, ERR_DENIED, "the account is not in good standing (%s): see Billing in Paperspace's console",
                     text_or(message, "no reason given"));
}

static bool check_instances(const struct provider_setup *setup, TALLOC_CTX *arena, const struct strings *ids,
                            struct error *err)
{
    ARRAY_EACH(id, ids)
        if (!paperspace_call(setup, arena, "GET", paperspace_path(arena, "machines", *id), NULL, err))
            return err->cls == ERR_NOT_FOUND &&
                   error_set(err, ERR_INVALID, "the team has no machine %s: instances takes ids, not names", *id);
    return true;
}

static const cJSON *find_template(const struct provider_setup *setup, TALLOC_CTX *arena, const char *id,
                                  struct error *err)
{
    struct paperspace_items templates = { 0 };

    if (!paperspace_collect(setup, arena, "os-templates", NULL, &templates, err) ||
        !paperspace_collect(setup, arena, "custom-templates", NULL, &templates, err))
        return NULL;
    ARRAY_EACH(template, &templates)
        if (text_equal(template->id, id))
            return template->json;
    error_set(err, ERR_INVALID, "there is no template with the id %s: give a template's name to be told its id", id);
    ARRAY_EACH(template, &templates)
        if (text_equal(template->name, id))
            error_set(err, ERR_INVALID, "\"%s\" is a name: write template = \"%s\"", id, template->id);
    return NULL;
}

static bool check_machine_type(TALLOC_CTX *arena, const cJSON *template, const char *machine_type, struct error *err)
{
    struct strings offered = { 0 };
    const cJSON *type;

    cJSON_ArrayForEach(type, json_array(template, "availableMachineTypes")) {
        const char *label = text_or(json_string(type, "machineTypeLabel"), "?");

        if (text_equal(label, machine_type))
            return !cJSON_IsFalse(json_member(type, "isAvailable")) ||
                   error_set(err, ERR_DENIED, "%s is not available to this team: ask Paperspace to approve it", label);
        *ARRAY_PUSH(arena, &offered) = label;
    }
    *ARRAY_PUSH(arena, &offered) = NULL;
    return error_set(err, ERR_INVALID, "the template does not run on %s: choose another, or set machine_type to %s",
                     machine_type, text_list(arena, offered.items));
}

static bool check_template(const struct provider_setup *setup, TALLOC_CTX *arena, const struct create_request *request,
                           struct error *err)
{
    const struct paperspace_target *target = request->target->settings;
    const cJSON *template = find_template(setup, arena, target->template, err);
    const char *region = paperspace_region_code(arena, json_string(template, "region"));
    double size_gb;

    if (!template || !check_machine_type(arena, template, request->target->machine_type, err))
        return false;
    if (region && !text_equal(region, request->place))
        return error_set(err, ERR_INVALID, "the template belongs to one region: set regions to [\"%s\"]", region);
    if (json_number(template, "defaultSizeGb", &size_gb) && size_gb > (double)target->disk_size_gb)
        return error_set(err, ERR_INVALID, "the template needs a disk_size_gb of at least %.0f", size_gb);
    return true;
}

/* The template has vouched for the machine type by now. */
static bool check_region(const struct provider_setup *setup, TALLOC_CTX *arena, const struct create_request *request,
                         struct error *err)
{
    if (paperspace_available(setup, arena, request->target->machine_type, request->place, err))
        return true;
    return err->cls == ERR_INVALID &&
           error_set(err, ERR_INVALID, "%s: set regions to codes such as \"ny2\", \"ca1\" and \"ams1\"", err->text);
}

bool paperspace_rehearse(void *cloud, TALLOC_CTX *arena, const struct create_request *request, struct error *err)
{
    if (!check_standing(cloud, arena, err))
        return false;
    if (request->target->instances.count)
        return check_instances(cloud, arena, &request->target->instances, err);
    return paperspace_script_fits(text_or(request->startup_script, ""), err) &&
           check_template(cloud, arena, request, err) && check_region(cloud, arena, request, err);
}
