#include "common/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/duration.h"
#include "common/file.h"
#include "common/number.h"
#include "common/text.h"

#define OUTPUT_LIMIT MIB(32)
enum { ERRORS_KEPT = 300, WATCH_INTERVAL_MS = 20 };

static bool overridden(const char *variable, const struct strings *overrides)
{
    ARRAY_EACH(override, overrides)
        if (strncmp(*override, variable, strcspn(*override, "=") + 1) == 0)
            return true;
    return false;
}

/* A NULL-terminated copy of `strings`, followed by the `inherited` variables that it does not set. */
static char **vector_of(TALLOC_CTX *arena, const struct strings *strings, char **inherited)
{
    struct {
        ARRAY(char *);
    } vector = { 0 };

    ARRAY_EACH(string, strings)
        *ARRAY_PUSH(arena, &vector) = arena_strdup(arena, *string);
    for (; inherited && *inherited; inherited++)
        if (!overridden(*inherited, strings))
            *ARRAY_PUSH(arena, &vector) = *inherited;
    *ARRAY_PUSH(arena, &vector) = NULL;
    return vector.items;
}

static void connect_stream(posix_spawn_file_actions_t *actions, int fd, int stream)
{
    if (fd > 0)
        posix_spawn_file_actions_adddup2(actions, fd, stream);
    else
        posix_spawn_file_actions_addopen(actions, stream, "/dev/null", O_RDWR, 0);
}

bool process_spawn(const struct process_spec *spec, pid_t *out, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;

    posix_spawn_file_actions_init(&actions);
    connect_stream(&actions, spec->input, STDIN_FILENO);
    connect_stream(&actions, spec->output, STDOUT_FILENO);
    connect_stream(&actions, spec->errors, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    int failure = posix_spawnp(out, spec->argv.items[0], &actions, &attributes, vector_of(arena, &spec->argv, NULL),
                               vector_of(arena, &spec->environment, environ));

    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = failure;
    if (failure) {
        error_from_errno(err, "cannot run %s", spec->argv.items[0]);
        err->cls = ERR_INVALID;
    }
    return !failure;
}

static off_t size_of(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 ? status.st_size : 0;
}

static bool await_exit(pid_t pid, const struct process_spec *spec, int64_t timeout_ms, int *status, struct error *err)
{
    SCOPED(fd) int exited = (int)syscall(SYS_pidfd_open, pid, 0);
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;

    for (;;) {
        pid_t ended = waitpid(pid, status, WNOHANG);

        if (ended == pid)
            return true;
        if (ended < 0)
            return error_from_errno(err, "waiting for it");
        if (clock_ms_until(deadline_ms) == 0) {
            error_set(err, ERR_UNKNOWN_OUTCOME, "no answer within %s", duration_format(timeout_ms).text);
            break;
        }
        if (size_of(spec->output) + size_of(spec->errors) > (off_t)OUTPUT_LIMIT) {
            error_set(err, ERR_UNKNOWN_OUTCOME, "it printed more than 32 MiB");
            break;
        }
        poll(&(struct pollfd){ .fd = exited, .events = POLLIN }, 1, WATCH_INTERVAL_MS);
    }
    kill(-pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, status, 0));
    return false;
}

static char *last_words(TALLOC_CTX *arena, int fd)
{
    char *text = arena_alloc(arena, ERRORS_KEPT + 1, 1);

    if (pread(fd, text, ERRORS_KEPT, max_of(0, size_of(fd) - ERRORS_KEPT)) > 0)
        text_flatten(text);
    return text;
}

/* The streams are files in memory, not pipes: nothing can deadlock, and a daemon that the program leaves
 * behind with our output open does not keep us waiting. */
bool process_run(TALLOC_CTX *arena, const struct process_spec *spec, const char *input, int64_t timeout_ms,
                 struct process_result *out, struct error *err)
{
    SCOPED(fd) int input_fd = memfd_create("input", MFD_CLOEXEC);
    SCOPED(fd) int output_fd = memfd_create("output", MFD_CLOEXEC);
    SCOPED(fd) int errors_fd = memfd_create("errors", MFD_CLOEXEC);
    struct process_spec captured = { spec->argv, spec->environment, input_fd, output_fd, errors_fd };
    pid_t pid;

    if (input_fd < 0 || output_fd < 0 || errors_fd < 0)
        return error_from_errno(err, "cannot run %s", spec->argv.items[0]);
    if (!file_write_fd(input_fd, text_or(input, ""), err))
        return false;
    lseek(input_fd, 0, SEEK_SET);
    if (!process_spawn(&captured, &pid, err))
        return false;
    if (await_exit(pid, &captured, timeout_ms, &out->status, err)) {
        lseek(output_fd, 0, SEEK_SET);
        out->errors = last_words(arena, errors_fd);
        out->output = file_read_fd(arena, output_fd, OUTPUT_LIMIT, err);
        if (out->output)
            return true;
        error_wrap(err, "its output");
    }
    err->cls = ERR_UNKNOWN_OUTCOME;
    return error_wrap(err, "%s", spec->argv.items[0]);
}

/* A child's id, and its group's, cannot be reused until we reap it. */
void process_signal_children(int signal)
{
    DIR *processes = opendir("/proc");
    int64_t pid;

    if (!processes)
        return;
    for (const struct dirent *entry; (entry = readdir(processes));)
        if (integer_parse(entry->d_name, 1, INT_MAX, &pid) &&
            waitid(P_PID, (id_t)pid, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT) == 0) {
            pid_t group = getpgid((pid_t)pid);

            kill(group > 1 ? -group : (pid_t)pid, signal);
        }
    closedir(processes);
}

char *process_describe(TALLOC_CTX *arena, int status)
{
    if (!WIFSIGNALED(status))
        return arena_printf(arena, "exited with status %d", WEXITSTATUS(status));
    return arena_printf(arena, "was killed by SIG%s (signal %d)", text_or(sigabbrev_np(WTERMSIG(status)), "RT"),
                        WTERMSIG(status));
}
