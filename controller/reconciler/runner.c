#include "controller/reconciler/runner.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>

struct run {
    const struct links *links;
    struct errand *errand;
    int wake;
    bool has_thread;
    pthread_t thread;
    atomic_bool ended;
};

struct runner {
    ARRAY(struct run *);
    int wake;
};

struct runner *runner_new(TALLOC_CTX *owner, int wake)
{
    struct runner *runner = ARENA_NEW(owner, struct runner);

    runner->wake = wake;
    return runner;
}

static void end(struct run *run)
{
    run->ended = true;
    eventfd_write(run->wake, 1);
}

static void *perform(void *argument)
{
    struct run *run = argument;

    links_perform(run->links, run->errand);
    end(run);
    return NULL;
}

void runner_start(struct runner *runner, const struct links *links, struct errand *errand)
{
    struct run *run = ARENA_NEW(runner, struct run);

    run->links = links;
    run->errand = errand;
    run->wake = runner->wake;
    *ARRAY_PUSH(runner, runner) = run;

    int failure = pthread_create(&run->thread, NULL, perform, run);

    run->has_thread = !failure;
    if (failure) {
        error_set(&errand->failure, ERR_UNREACHABLE, "no thread could be started: %s", strerrordesc_np(failure));
        end(run);
    }
}

struct errand *runner_collect(struct runner *runner)
{
    ARRAY_EACH(each, runner) {
        struct run *run = *each;
        struct errand *errand = run->errand;

        if (!run->ended)
            continue;
        if (run->has_thread)
            pthread_join(run->thread, NULL);
        *each = runner->items[--runner->count];
        talloc_free(run);
        return errand;
    }
    return NULL;
}

struct runner_load runner_load(const struct runner *runner, const struct config *config)
{
    struct runner_load load = { 0 };

    ARRAY_EACH(run, runner)
        if (!config || (*run)->errand->config == config) {
            load.errands++;
            load.calls += (*run)->errand->kind == ERRAND_CALL;
        }
    return load;
}
