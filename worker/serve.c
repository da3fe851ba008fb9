/* --serve: a long-lived child for each slot, which reads a line for each job and answers with a line. */
#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "common/duration.h"
#include "common/text.h"
#include "worker/capture.h"
#include "worker/result.h"
#include "worker/service.h"
#include "worker/slot.h"

#define EXIT_PATIENCE_MS SECONDS(2)

struct server {
    struct slot *slot;
    struct service service;
    TALLOC_CTX *setting; /* holds the child's environment and `gpus` */
    const char *gpus;
    struct capture *line;
    struct attempt *asked; /* until it is answered */
};

static void take_line(struct server *server)
{
    struct attempt *attempt = server->asked;
    const char *line = capture_text(server->line, server->line);

    if (attempt && result_read_answer(attempt, line)) {
        attempt->output = arena_strdup(attempt, line);
        attempt->output_size = server->line->total;
        attempt->is_answer = true;
        server->asked = NULL;
    } else {
        fprintf(stderr, "%s\n", line);
    }
    talloc_free(server->line);
    server->line = capture_new(server);
}

static void take_output(void *context, const char *bytes, size_t count)
{
    struct server *server = context;
    const char *end = bytes + count;

    for (const char *newline; (newline = memchr(bytes, '\n', (size_t)(end - bytes))); bytes = newline + 1) {
        capture_append(server->line, bytes, (size_t)(newline - bytes));
        take_line(server);
    }
    capture_append(server->line, bytes, (size_t)(end - bytes));
}

/* The end of its input is the first hint. */
static void stop_child(struct server *server)
{
    struct child *child = server->service.child;
    int64_t deadline_ms = clock_monotonic_ms() + EXIT_PATIENCE_MS;

    if (!child)
        return;
    child_close_input(child);
    while (clock_ms_until(deadline_ms) > 0 && child_pump(child, NULL, clock_ms_until(deadline_ms)))
        continue;
    TALLOC_FREE(server->service.child);
}

/* A process cannot be given other GPUs once it runs. */
static void use_gpus(struct server *server, const char *gpus)
{
    stop_child(server);
    talloc_free(server->setting);
    server->setting = arena_new(server);
    server->gpus = arena_strdup(server->setting, gpus);
    server->service.spec.environment = slot_environment(server->setting, server->slot, gpus);
}

static void await_answer(struct server *server, struct task *task, struct attempt *attempt)
{
    struct service *service = &server->service;

    while (server->asked) {
        if (slot_interrupt(server->slot, attempt, service->child)) {
            TALLOC_FREE(service->child);
            return;
        }
        if (!child_pump(service->child, task, SLOT_WATCH_MS)) {
            take_line(server); /* the last one may lack its end */
            if (server->asked)
                attempt->error = child_explain(attempt, service->child, child_fate(attempt, service->child));
            service_note_exit(service);
            return;
        }
    }
    service->crashes = 0;
}

static void run_attempt(struct server *server, struct task *task, struct attempt *attempt)
{
    struct error err;

    if (!text_equal(server->gpus, attempt->gpus))
        use_gpus(server, attempt->gpus);
    if (!server->service.child && !service_start(&server->service, &err)) {
        attempt->error = arena_strdup(attempt, err.text);
        return;
    }
    if (server->line->total > 0)
        take_line(server); /* unfinished chatter would spoil the answer */
    child_send(server->service.child,
               arena_printf(attempt, "{\"job\": %jd, \"attempt\": \"%s\", \"slots\": %jd, \"payload\": %s}",
                            (intmax_t)attempt->job, attempt->id, (intmax_t)attempt->slots, attempt->payload));
    server->asked = attempt;
    await_answer(server, task, attempt);
    server->asked = NULL;
}

void serve_run(struct task *task, void *slot)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    struct server *server = ARENA_NEW(arena, struct server);

    server->slot = slot;
    server->line = capture_new(server);
    server->service = (struct service){
        .owner = server,
        .board = server->slot->board,
        .source = SOURCE_CHILD + server->slot->index,
        .spec = { server->slot->board->options->serve, .on_output = take_output, .context = server },
    };
    use_gpus(server, server->slot->gpus);
    while (!task_cancelled(task)) {
        struct attempt *attempt = slot_take(slot);

        if (attempt) {
            run_attempt(server, task, attempt);
            slot_return(slot, attempt);
        } else {
            service_tend(&server->service, task);
        }
    }
    stop_child(server);
}
