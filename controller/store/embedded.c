#include "controller/store/embedded.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "common/duration.h"
#include "common/file.h"
#include "common/http.h"
#include "common/log.h"
#include "common/process.h"
#include "common/text.h"

#define DATA "/postgres"
#define SOCKET "/.s.PGSQL.5432"

struct hold {
    const char *folder;
    int lock; /* shared by the holders */
};

static char *data_folder(TALLOC_CTX *arena, const char *folder)
{
    return arena_printf(arena, "%s" DATA, folder);
}

bool embedded_exists(const char *folder)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);

    return access(arena_printf(arena, "%s" DATA "/PG_VERSION", folder), F_OK) == 0 || errno != ENOENT;
}

char *embedded_conninfo(TALLOC_CTX *arena, const char *folder)
{
    return arena_printf(arena, "postgresql:///postgres?user=gpuscale&port=5432&host=%s",
                        http_escape(arena, data_folder(arena, folder)));
}

/* Debian keeps the server's programs off PATH, in a folder for each version. Stored data needs its own version. */
static const char *program_path(TALLOC_CTX *arena, const char *data, const char *name)
{
    struct error ignored;
    char *version = file_read(arena, arena_printf(arena, "%s/PG_VERSION", data), KIB(1), &ignored);
    const char *path = name;
    glob_t found;

    if (version)
        text_flatten(version);
    if (glob(arena_printf(arena, "/usr/lib/postgresql/%s/bin/%s", text_or(version, "[1-9][0-9]"), name), 0, NULL,
             &found) == 0)
        path = arena_strdup(arena, found.gl_pathv[found.gl_pathc - 1]);
    globfree(&found);
    return path;
}

/* Runs one of Postgres's programs as the owner of the data, since none of them will run as root. */
static bool run_program(const char *folder, struct strings words, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    const char *data = data_folder(arena, folder);
    struct process_spec spec = { .environment = STRINGS(arena_printf(arena, "PGDATA=%s", data), "PGPORT=5432") };
    struct process_result result;
    struct stat status;

    if (stat(data, &status) != 0)
        return error_from_errno(err, "%s", data);

    struct strings prefix = STRINGS("setpriv", arena_printf(arena, "--reuid=%u", status.st_uid),
                                    arena_printf(arena, "--regid=%u", status.st_gid), "--clear-groups");
    struct strings program = STRINGS("env", "--chdir=/", program_path(arena, data, words.items[0]));

    if (geteuid() == 0)
        ARRAY_EACH(word, &prefix)
            *ARRAY_PUSH(arena, &spec.argv) = *word;
    ARRAY_EACH(word, &program)
        *ARRAY_PUSH(arena, &spec.argv) = *word;
    for (size_t i = 1; i < words.count; i++)
        *ARRAY_PUSH(arena, &spec.argv) = words.items[i];
    if (!process_run(arena, &spec, NULL, MINUTES(2), &result, err))
        return false;
    return result.status == 0 || error_set(err, ERR_INVALID, "%s failed: %s", words.items[0], result.errors);
}

static bool is_running(const char *folder)
{
    struct error ignored;

    return run_program(folder, STRINGS("pg_ctl", "status"), &ignored);
}

static bool hand_to_unprivileged_user(int data, struct error *err)
{
    struct passwd entry, *user = NULL;
    char strings[4096];

    getpwnam_r("postgres", &entry, strings, sizeof strings, &user);
    if (!user)
        return error_set(err, ERR_INVALID, "there is no user postgres to run it as: install the package postgresql");
    return fchown(data, user->pw_uid, user->pw_gid) == 0 || error_from_errno(err, "handing it to user postgres");
}

static bool create(const char *folder, int data, struct error *err)
{
    if (geteuid() == 0 && !hand_to_unprivileged_user(data, err))
        return false;
    /* The socket is in the data's folder, which only its owner can enter. */
    if (run_program(folder, STRINGS("initdb", "--username=gpuscale", "--auth=trust", "--encoding=UTF8", "--no-locale"),
                    err))
        return true;
    return error_wrap(err, "creating it needs the package postgresql%s",
                      geteuid() == 0 ? ", and a folder that user postgres can reach" : "");
}

bool embedded_start(const char *folder, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    const char *data = data_folder(arena, folder), *log = arena_printf(arena, "%s/server.log", data);

    if (mkdir(data, 0700) != 0 && errno != EEXIST)
        return error_from_errno(err, "%s", data);

    SCOPED(fd) int starting = open(data, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (starting < 0 || flock(starting, LOCK_EX) != 0)
        return error_from_errno(err, "%s", data);
    if (!embedded_exists(folder) && !create(folder, starting, err))
        return false;
    return is_running(folder) ||
           run_program(folder,
                       STRINGS("pg_ctl", "start", "--silent", "--wait", "--log", log, "--options",
                               "-c listen_addresses= -c unix_socket_directories=. -c max_connections=300"),
                       err) ||
           error_wrap(err, "see %s", log);
}

static int let_go(struct hold *hold)
{
    struct error err;

    if (flock(hold->lock, LOCK_EX | LOCK_NB) == 0 && is_running(hold->folder) &&
        !run_program(hold->folder, STRINGS("pg_ctl", "stop", "--silent", "--wait", "--mode=fast"), &err))
        log_warning("stopping the embedded database: %s", err.text);
    close(hold->lock);
    return 0;
}

bool embedded_hold(TALLOC_CTX *owner, const char *folder, struct error *err)
{
    size_t longest = sizeof((struct sockaddr_un){ 0 }).sun_path - sizeof(DATA SOCKET);

    if (strlen(folder) > longest || strpbrk(folder, ",\"$`\\"))
        return error_set(err, ERR_INVALID, "the path must have at most %zu bytes, and none of , \" $ ` \\", longest);
    if (mkdir(folder, 0755) != 0 && errno != EEXIST)
        return error_from_errno(err, "creating the folder");

    struct hold *hold = ARENA_NEW(owner, struct hold);

    hold->folder = arena_strdup(hold, folder);
    hold->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (hold->lock < 0 || flock(hold->lock, LOCK_SH) != 0)
        return error_from_errno(err, "opening the folder");
    talloc_set_destructor(hold, let_go);
    return true;
}
