#include "worker/busy.h"

#include <errno.h>
#include <glob.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/log.h"
#include "common/number.h"
#include "common/text.h"
#include "worker/checks.h"

/* Looking at files is cheap, and looking often catches short tasks. */
enum { FILES_INTERVAL_MS = 100 };

static bool names_dead_process(TALLOC_CTX *arena, const char *path)
{
    struct error unreadable;
    char *text = text_equal(strrchr(path, '.'), ".pid") ? file_read(arena, path, KIB(1), &unreadable) : NULL;
    int64_t pid;

    if (!text)
        return false;
    text_flatten(text);
    return integer_parse(text, 1, INT32_MAX, &pid) && kill((pid_t)pid, 0) != 0 && errno == ESRCH;
}

static bool older_than(const char *path, int64_t epoch_ms)
{
    struct stat status;

    return stat(path, &status) == 0 && status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1000000 < epoch_ms;
}

static bool count_files(TALLOC_CTX *arena, const struct busy_watch *watch, int64_t *out, struct error *err)
{
    const char *pattern = watch->board->options->busy_files;
    glob_t found = { 0 };
    int failure = glob(pattern, GLOB_ERR | GLOB_NOSORT, NULL, &found);
    bool ok = !failure || failure == GLOB_NOMATCH || error_from_errno(err, "cannot list %s", pattern);

    for (size_t i = 0; i < found.gl_pathc; i++)
        if (!older_than(found.gl_pathv[i], watch->stale_before_ms) && !names_dead_process(arena, found.gl_pathv[i]))
            ++*out;
    globfree(&found);
    return ok;
}

/* An exit status cannot be the answer: a check that crashes exits 1 too. */
static bool ask_check(TALLOC_CTX *arena, struct task *task, const struct options *options, int64_t *out,
                      struct error *err)
{
    char *answer = check_run(arena, task, options->busy_check, options->check_timeout_ms, err);

    if (!answer)
        return error_wrap(err, "the busy check failed");
    text_flatten(answer);
    return integer_parse(answer, 0, INT32_MAX, out) ||
           error_set(err, ERR_INVALID, "the busy check must print the number of slots in use, not \"%.40s\"", answer);
}

static bool count_busy(struct task *task, const struct busy_watch *watch, int64_t *out, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    const struct options *options = watch->board->options;
    int64_t by_files = 0, by_check = 0;

    if (options->busy_check && !ask_check(arena, task, options, &by_check, err))
        return false;
    if (options->busy_files && !count_files(arena, watch, &by_files, err))
        return false;
    *out = min_of(max_of(by_files, by_check), options->slots);
    return true;
}

void busy_watch_run(struct task *task, void *watch)
{
    const struct busy_watch *self = watch;
    const struct options *options = self->board->options;
    bool could_tell = true;

    do {
        struct error err;
        int64_t busy = 0;
        bool can_tell = !self->consumer_up || count_busy(task, self, &busy, &err);

        if (task_cancelled(task))
            return;
        if (could_tell && !can_tell)
            log_warning("counting as busy: %s", err.text);
        could_tell = can_tell;
        board_post_busy(self->board, can_tell ? busy : options->slots);
    } while (task_sleep(task, options->busy_check ? options->check_interval_ms : FILES_INTERVAL_MS));
}
