#include "providers/aws/sts.h"

#include "common/text.h"
#include "providers/aws/wire.h"
#include "providers/environment.h"

static const struct aws_service sts = {
    .name = "sts",
    .endpoint_variable = "AWS_ENDPOINT_URL_STS",
    .protocol = AWS_QUERY,
    .api = "2011-06-15",
};

static char *role_form(TALLOC_CTX *arena, const struct aws_role *role)
{
    char *form = arena_strdup(arena, "");

    http_add_field(&form, "RoleArn", role->arn);
    http_add_field(&form, "RoleSessionName", text_or(role->session_name, "gpuscale"));
    if (role->duration_seconds)
        http_add_field(&form, "DurationSeconds", role->duration_seconds);
    return form;
}

static bool ask(const struct aws *aws, TALLOC_CTX *arena, const struct aws_keys *caller, const char *action,
                const char *form, struct aws_keys *out, struct error *err)
{
    struct aws_reply reply;

    if (!wire_send(aws, arena, caller, &(struct aws_request){ &sts, action, form }, &reply, err))
        return false;

    const struct xml *keys = xml_find(reply.xml, arena_printf(arena, "%sResult/Credentials", action));

    *out = (struct aws_keys){
        .id = xml_text(keys, "AccessKeyId"),
        .secret = xml_text(keys, "SecretAccessKey"),
        .token = xml_text(keys, "SessionToken"),
    };
    return keys_complete(out, xml_text(keys, "Expiration"), err);
}

bool sts_assume_role(const struct aws *aws, TALLOC_CTX *arena, const struct aws_role *role,
                     const struct aws_keys *caller, struct aws_keys *out, struct error *err)
{
    char *form = role_form(arena, role);

    if (role->external_id)
        http_add_field(&form, "ExternalId", role->external_id);
    return ask(aws, arena, caller, "AssumeRole", form, out, err);
}

bool sts_assume_role_with_web_identity(const struct aws *aws, TALLOC_CTX *arena, const struct aws_role *role,
                                       const char *token_file, struct aws_keys *out, struct error *err)
{
    const char *token = environment_token(arena, token_file, err);
    char *form = role_form(arena, role);

    if (!token)
        return false;
    http_add_field(&form, "WebIdentityToken", token);
    return ask(aws, arena, NULL, "AssumeRoleWithWebIdentity", form, out, err);
}
