#include "controller/demo/scene.h"

#include <inttypes.h>

#include "common/colour.h"

/* In the order of the members of struct scene, and then the trouble. */
static const char select_scene[] =
    "SELECT (SELECT substring(leader FROM '[0-9]+$') FROM gpuscale.installation),"
    "       jobs.*, machines.*,"
    "       (SELECT (1000 * extract(epoch FROM min(e.at - greatest(m.ready_at,"
    "                   (SELECT max(finished_at) FROM gpuscale.jobs WHERE machine = m.name)))))::bigint"
    "        FROM gpuscale.events e JOIN gpuscale.machines m ON m.name = e.machine WHERE e.name = 'machine.draining'),"
    "       (SELECT message FROM gpuscale.events WHERE severity <> 'info' ORDER BY id LIMIT 1) "
    "FROM (SELECT count(*) FILTER (WHERE state = 'waiting'), count(*) FILTER (WHERE state = 'running'),"
    "             count(*) FILTER (WHERE state = 'done' AND result = payload), sum(attempts) FROM gpuscale.jobs) jobs,"
    "     (SELECT count(*) FILTER (WHERE doing IN ('requested', 'booting')), count(*) FILTER (WHERE doing = 'busy'),"
    "             count(*) FILTER (WHERE doing = 'ready'), count(*) FILTER (WHERE doing IN ('draining', 'releasing')),"
    "             count(*), count(ready_at)"
    "      FROM (SELECT ready_at, CASE WHEN name IN (SELECT machine FROM gpuscale.jobs WHERE state = 'running')"
    "                                  THEN 'busy' ELSE state END AS doing FROM gpuscale.machines) m) machines";

bool scene_read(struct pg *pg, struct scene *out, struct error *err)
{
    SCOPED(arena) TALLOC_CTX *arena = arena_new(NULL);
    const PGresult *rows = pg_query(pg, arena, select_scene, PG_NO_ARGUMENTS, err);
    int64_t *const columns[] = {
        &out->leader, &out->waiting, &out->running, &out->done,     &out->attempts, &out->booting,
        &out->busy,   &out->idle,    &out->leaving, &out->launched, &out->booted,   &out->least_idle_ms,
    };
    int column = 0;

    if (!rows)
        return false;
    for (; column < (int)COUNT_OF(columns); column++)
        *columns[column] = pg_integer(rows, 0, column);
    return !pg_text(rows, 0, column) || error_set(err, ERR_INVALID, "%s", pg_text(rows, 0, column));
}

int64_t scene_machines(const struct scene *scene)
{
    return scene->booting + scene->busy + scene->idle + scene->leaving;
}

bool scene_looks_like(const struct scene *a, const struct scene *b)
{
    return a->waiting == b->waiting && a->running == b->running && a->booting == b->booting && a->busy == b->busy &&
           a->idle == b->idle && a->leaving == b->leaving;
}

static void draw(const char *symbol, enum colour colour, int64_t times)
{
    for (; times > 0; times--)
        printf("%s%s%s ", colour_code(stdout, colour), symbol, colour_code(stdout, COLOUR_PLAIN));
}

void scene_print(const struct scene *scene, int64_t at_ms, int64_t most_machines)
{
    printf("  %5.1fs   ", (double)at_ms / 1000);
    draw("●", COLOUR_GREEN, scene->busy);
    draw("○", COLOUR_PLAIN, scene->idle);
    draw("▲", COLOUR_YELLOW, scene->booting);
    draw("▽", COLOUR_FAINT, scene->leaving);
    draw("·", COLOUR_FAINT, most_machines - scene_machines(scene));
    printf("  %2" PRId64 " waiting  %2" PRId64 " running  %2" PRId64 " done\n", scene->waiting, scene->running,
           scene->done);
}

void scene_print_legend(void)
{
    printf("   Machines: ");
    draw("▲", COLOUR_YELLOW, 1);
    printf("booting  ");
    draw("●", COLOUR_GREEN, 1);
    printf("busy  ");
    draw("○", COLOUR_PLAIN, 1);
    printf("idle  ");
    draw("▽", COLOUR_FAINT, 1);
    printf("leaving\n");
}
