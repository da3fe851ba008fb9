#include "providers/local/record.h"

#include <errno.h>
#include <fcntl.h>

#include "common/file.h"
#include "common/json.h"

bool record_lock(const char *folder, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    const char *path = arena_printf(arena, "%s/lock", folder);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600); /* never closed: that would drop the lock */

    if (fd >= 0 && fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) == 0)
        return true;
    if (errno == EAGAIN)
        return error_set(err, ERR_THROTTLED, "%s is held", path);
    return error_from_errno(err, "%s", path);
}

bool record_keeper(const char *folder, pid_t *out, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    const char *path = arena_printf(arena, "%s/lock", folder);
    SCOPED(fd) int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock lock = { .l_type = F_WRLCK };

    *out = 0;
    if (fd < 0 || fcntl(fd, F_GETLK, &lock) != 0)
        return errno == ENOENT || error_from_errno(err, "%s", path);
    if (lock.l_type == F_UNLCK)
        return true;
    if (lock.l_pid <= 0)
        return error_set(err, ERR_DENIED, "%s is held from another container or host", path);
    *out = lock.l_pid;
    return true;
}

static const char *record_path(TALLOC_CTX *arena, const char *folder)
{
    return arena_printf(arena, "%s/record.json", folder);
}

bool record_exists(const char *folder)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);

    /* One that we may not look at is not known to be absent. */
    return access(record_path(arena, folder), F_OK) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

bool record_write(const char *folder, const struct instance *machine, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    cJSON *record = json_object_new(arena);

    json_add_string(record, "state", instance_state_name(machine->state));
    json_add_string(record, "installation", machine->installation);
    json_add_string(record, "pool", machine->pool);
    json_add_string(record, "detail", machine->detail);
    json_add_string(record, "failure", machine->failure ? machine->failure->text : NULL);
    return file_write(record_path(arena, folder), json_print(arena, record), err);
}

bool record_read(TALLOC_CTX *arena, const char *folder, struct instance *out, struct error *err)
{
    const char *path = record_path(arena, folder);
    const char *text = file_read(arena, path, KIB(16), err);

    if (!text)
        return false;

    const cJSON *record = json_parse(arena, text, err);

    out->installation = json_string(record, "installation");
    out->pool = json_string(record, "pool");
    out->detail = json_string(record, "detail");
    if (json_string(record, "failure"))
        out->failure = instance_failure(arena, ERR_INVALID, json_string(record, "failure"));
    return (out->installation && instance_state_parse(json_string(record, "state"), &out->state)) ||
           error_set(err, ERR_UNKNOWN_OUTCOME, "%s is damaged", path);
}
