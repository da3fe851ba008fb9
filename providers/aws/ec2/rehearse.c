/* A dry run is only promised to check permissions, so what a launch refers to is looked up as well. */
#include "common/process.h"
#include "common/text.h"
#include "providers/aws/ec2/api.h"
#include "providers/aws/ec2/ec2.h"

static const struct ec2_listing subnets = { .action = "DescribeSubnets", .set = "subnetSet" };
static const struct ec2_listing offerings = {
    .action = "DescribeInstanceTypeOfferings",
    .set = "instanceTypeOfferingSet",
};

static bool check_instance(const struct aws *aws, TALLOC_CTX *arena, const char *id, struct error *err)
{
    const struct ec2_search search = { &ec2_instances, .filters = { { "instance-id", STRINGS(id) } } };
    const char *form = ec2_form(arena, "InstanceId.1", id);
    const char *state;

    if (!ec2_look_up(aws, arena, search, "instanceState/name", &state, err))
        return false;
    if (!state || text_equal(state, "terminated"))
        return error_set(err, ERR_INVALID, "%s has no instance %s: correct instances, or the provider's region",
                         aws->settings->region, id);
    return ec2_dry_run(aws, arena, "StartInstances", form, err) && ec2_dry_run(aws, arena, "StopInstances", form, err);
}

/* By id, since a filter does not find an image that has been deprecated. */
static bool check_image(const struct aws *aws, TALLOC_CTX *arena, const char *image, struct error *err)
{
    struct aws_reply reply;

    if (text_after(image, "resolve:ssm:"))
        return true;
    if (!ec2_call(aws, arena, "DescribeImages", ec2_form(arena, "ImageId.1", image), &reply, err))
        return false;

    const char *state = text_or(xml_text(reply.xml, "imagesSet/item/imageState"), "not found");

    return text_equal(state, "available") ||
           error_set(err, ERR_INVALID, "image %s is %s in %s: set image to an available AMI of this region", image,
                     state, aws->settings->region);
}

/* The image that a launch would use. */
static bool find_image(const struct aws *aws, TALLOC_CTX *arena, const struct ec2_target *settings, const char **out,
                       struct error *err)
{
    const char *template = settings->launch_template;
    struct aws_reply reply;

    *out = settings->image;
    if (!template)
        return true;

    char *form = ec2_form(arena, ec2_template_field(template), template);

    http_add_field(&form, "LaunchTemplateVersion.1", text_or(settings->launch_template_version, "$Default"));
    if (!ec2_call(aws, arena, "DescribeLaunchTemplateVersions", form, &reply, err))
        return false;

    const struct xml *data = xml_find(reply.xml, "launchTemplateVersionSet/item/launchTemplateData");

    if (text_equal(xml_text(data, "instanceMarketOptions/spotOptions/spotInstanceType"), "persistent"))
        return error_set(err, ERR_INVALID,
                         "launch template %s makes persistent spot requests, which replace each machine that is "
                         "released: take its market options out, and set spot = true",
                         template);
    if (xml_items(data, "networkInterfaceSet") && (settings->subnets.count || settings->security_groups.count))
        return error_set(err, ERR_INVALID,
                         "launch template %s defines a network interface, with which EC2 refuses subnets and "
                         "security_groups: take it out of the template, or leave them out",
                         template);
    *out = text_or(settings->image, xml_text(data, "imageId"));
    return *out || error_set(err, ERR_INVALID, "launch template %s has no image: set image", template);
}

static bool check_offered(const struct aws *aws, TALLOC_CTX *arena, const char *type, const char *location_type,
                          const char *location, struct error *err)
{
    const struct ec2_search search = {
        .listing = &offerings,
        .form = ec2_form(arena, "LocationType", location_type),
        .filters = { { "instance-type", STRINGS(type) }, { "location", STRINGS(location) } },
    };
    const char *offered;

    if (!ec2_look_up(aws, arena, search, "instanceType", &offered, err))
        return false;
    return offered || error_set(err, ERR_INVALID, "%s does not offer %s: change machine_type, or use another %s",
                                location, type, location_type);
}

static bool check_subnet(const struct aws *aws, TALLOC_CTX *arena, const char *subnet, const char *type,
                         struct error *err)
{
    const struct ec2_search search = { &subnets, .filters = { { "subnet-id", STRINGS(subnet) } } };
    const char *zone;

    if (!ec2_look_up(aws, arena, search, "availabilityZone", &zone, err))
        return false;
    if (!zone)
        return error_set(err, ERR_INVALID, "%s has no subnet %s: set subnets to subnet ids of this region",
                         aws->settings->region, subnet);
    return check_offered(aws, arena, type, "availability-zone", zone, err) || error_wrap(err, "%s", subnet);
}

static bool check_launch(const struct aws *aws, TALLOC_CTX *arena, const struct create_request *request,
                         struct error *err)
{
    const struct target_spec *target = request->target;
    const char *form = ec2_launch_form(arena, request, err);
    const char *image;
    struct aws_reply reply;

    if (!form || !find_image(aws, arena, target->settings, &image, err) || !check_image(aws, arena, image, err) ||
        !check_offered(aws, arena, target->machine_type, "region", aws->settings->region, err))
        return false;
    if (request->place && !check_subnet(aws, arena, request->place, target->machine_type, err))
        return false;
    return ec2_dry_run(aws, arena, "RunInstances", form, err) &&
           ec2_call(aws, arena, "DescribeInstances", "MaxResults=5", &reply, err) &&
           ec2_call(aws, arena, "DescribeVolumes", "MaxResults=5", &reply, err);
}

bool ec2_rehearse(void *cloud, TALLOC_CTX *arena, const struct create_request *request, struct error *err)
{
    ARRAY_EACH(id, &request->target->instances)
        if (!check_instance(cloud, arena, *id, err))
            return false;
    return request->target->instances.count || check_launch(cloud, arena, request, err);
}
