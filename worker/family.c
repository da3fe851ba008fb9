#include "worker/family.h"

#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "common/array.h"
#include "common/file.h"
#include "common/text.h"

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum { STAT_STATE = 3, STAT_PARENT = 4, STAT_START_TIME = 22, STAT_IGNORED = 33, STAT_CAUGHT = 34 };

struct relative {
    pid_t pid;
    unsigned long long stat[STAT_CAUGHT + 1];
};

struct relatives {
    ARRAY(struct relative);
};

static bool read_stat(TALLOC_CTX *arena, const char *path, struct relative *out)
{
    struct error gone;
    char *text = file_read(arena, path, KIB(4), &gone);
    char *rest = text ? strrchr(text, ')') : NULL; /* the name before it may hold anything */

    if (!rest)
        return false;
    out->pid = (pid_t)strtol(text, NULL, 10);
    rest += strlen(") ");
    for (int field = STAT_STATE; rest && field <= STAT_CAUGHT; field++)
        out->stat[field] = strtoull(strsep(&rest, " "), NULL, 10);
    return true;
}

static struct relatives children_of(TALLOC_CTX *arena, pid_t parent)
{
    struct relatives children = { 0 };
    glob_t found = { 0 };

    glob("/proc/[0-9]*/stat", GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct relative process = { 0 };

        if (read_stat(arena, found.gl_pathv[i], &process) && (pid_t)process.stat[STAT_PARENT] == parent)
            *ARRAY_PUSH(arena, &children) = process;
    }
    globfree(&found);
    return children;
}

static bool in_set(unsigned long long set, int signal)
{
    return set >> (signal - 1) & 1;
}

static bool is_shell(TALLOC_CTX *arena, pid_t pid)
{
    char program[PATH_MAX] = "";

    if (readlink(arena_printf(arena, "/proc/%d/exe", pid), program, sizeof program - 1) < 0)
        return false;

    const char *name = basename(program);

    return text_equal(name, "sh") || text_equal(name, "dash") || text_equal(name, "bash");
}

/* A shell always catches SIGINT, so a trap for SIGTERM is taken to cover that too. */
static bool has_trap(TALLOC_CTX *arena, pid_t shell, int signal)
{
    struct relative process = { 0 };

    return read_stat(arena, arena_printf(arena, "/proc/%d/stat", shell), &process) &&
           in_set(process.stat[STAT_CAUGHT], signal == SIGINT ? SIGTERM : signal);
}

/* The foreground before what was started with &, which ignores SIGQUIT; then the head of a pipeline. */
static bool comes_before(const struct relative *a, const struct relative *b)
{
    bool b_in_background = in_set(b->stat[STAT_IGNORED], SIGQUIT);

    if (in_set(a->stat[STAT_IGNORED], SIGQUIT) != b_in_background)
        return b_in_background;
    if (a->stat[STAT_START_TIME] != b->stat[STAT_START_TIME])
        return a->stat[STAT_START_TIME] < b->stat[STAT_START_TIME];
    return a->pid < b->pid;
}

pid_t family_main_process(pid_t pid, int signal)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);

    if (!is_shell(arena, pid) || has_trap(arena, pid, signal))
        return pid;

    struct relatives children = children_of(arena, pid);
    const struct relative *first = NULL;

    ARRAY_EACH(child, &children)
        if (!first || comes_before(child, first))
            first = child;
    return first ? family_main_process(first->pid, signal) : pid;
}

void family_kill_children(void)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    struct relatives children = children_of(arena, getpid());

    ARRAY_EACH(child, &children)
        kill(child->pid, SIGKILL);
}
