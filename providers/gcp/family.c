#include "providers/gcp/family.h"

#include "common/number.h"
#include "common/text.h"
#include "providers/gcp/instance.h"
#include "providers/gcp/search.h"

#define QUOTA_INFO "locations/global/services/compute.googleapis.com/quotaInfos/GPUS-PER-GPU-FAMILY-per-project-region"

/* H200 and later are left out: they come by reservation, which a limit of zero here does not prevent. */
static const struct gcp_family families[] = {
    { "nvidia-h100-80gb", "NVIDIA_H100", "a3-" },
    { "nvidia-h100-mega-80gb", "NVIDIA_H100_MEGA", "a3-" },
    { "nvidia-rtx-pro-6000", "NVIDIA_RTX_PRO_6000", "g4-" },
    { "nvidia-l4", "NVIDIA_L4", "g2-" },
};

const struct gcp_family *gcp_family_of(const char *accelerator)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (text_equal(accelerator, families[i].accelerator))
            return &families[i];
    return NULL;
}

struct census {
    struct gcp *gcp;
    TALLOC_CTX *arena;
    const struct gcp_family *family;
    const char *region;
    struct map *machine_types; /* by name */
    struct quota *quota;
};

static bool applies(const struct census *census, const cJSON *entry)
{
    const char *name = json_string(json_member(entry, "dimensions"), "gpu_family");

    return (!name || text_equal(name, census->family->name)) &&
           gcp_array_has(json_array(entry, "applicableLocations"), census->region);
}

/* The entries come in order, the most specific first. A value of zero is not written, and -1 is no limit. */
static bool find_limit(const struct census *census, const cJSON *info)
{
    const cJSON *entry;
    int64_t limit = 0;

    cJSON_ArrayForEach(entry, json_array(info, "dimensionsInfos")) {
        const cJSON *details = json_member(entry, "details");

        if (!applies(census, entry))
            continue;
        if (!cJSON_IsObject(details) ||
            (json_member(details, "value") &&
             !integer_parse(text_or(json_string(details, "value"), ""), 0, INT32_MAX, &limit)))
            return false;
        census->quota->limit = (double)limit;
        return true;
    }
    return false;
}

static bool read_limit(const struct census *census, struct error *err)
{
    const char *root = gcp_root(census->gcp, census->arena, "cloudquotas");
    const char *url = arena_printf(census->arena, "%s/v1/%s/" QUOTA_INFO, root, census->gcp->project);
    const cJSON *info = gcp_send(census->gcp, census->arena, &(struct http_request){ .url = url }, err);

    if (!info && err->cls != ERR_DENIED)
        return false;
    return find_limit(census, info) || error_set(err, ERR_NOT_FOUND, "Cloud Quotas tells no limit");
}

static bool count(void *context, const char *zone, const cJSON *instance, struct error *err)
{
    struct census *census = context;
    TALLOC_CTX *arena = census->arena;
    const char *name = text_or(gcp_basename(json_string(instance, "machineType")), "");
    const cJSON *type = map_get(census->machine_types, name);
    double gpus = 0;

    if (!text_after(name, census->family->series) || gcp_is_spot(instance) ||
        !text_equal(gcp_region_of(arena, zone), census->region))
        return true;
    if (!type)
        type = gcp_get(census->gcp, arena, gcp_zonal(census->gcp, arena, zone, "machineTypes", name),
                       "compute#machineType", err);
    map_put(census->machine_types, arena_strdup(arena, name), (void *)type);

    const cJSON *built_in = cJSON_GetArrayItem(json_array(type, "accelerators"), 0);

    if (text_equal(json_string(built_in, "guestAcceleratorType"), census->family->accelerator) &&
        json_number(built_in, "guestAcceleratorCount", &gpus))
        census->quota->used += gpus;
    return type;
}

bool gcp_family_read(struct gcp *gcp, const struct gcp_family *family, const char *zone, struct quota *out,
                     struct error *err)
{
    SCOPED(arena) TALLOC_CTX *scratch = arena_new(NULL);
    struct census census = { gcp, scratch, family, gcp_region_of(scratch, zone), map_new(scratch, 0), out };
    struct map *places = map_new(scratch, 0);
    const struct gcp_search search = {
        .collection = "instances",
        .kind = "compute#instanceAggregatedList",
        .fields = "machineType,scheduling(provisioningModel,preemptible)",
        .places = places,
        .visit = count,
        .context = &census,
    };

    gcp_places_add(scratch, places, zone);
    out->used = 0;
    return (read_limit(&census, err) && gcp_search(gcp, &search, "status ne \"TERMINATED\"", err)) ||
           error_wrap(err, "quota %s", family->name);
}
