#include <inttypes.h>

#include "demand/redis/flavor.h"

/* Only a worker moves a scheduled job to its queue, so one that is due has to be able to start a machine. */
bool rq_count(struct tally *tally, const char *queue, struct error *err)
{
    enum { QUEUED, DUE, SCHEDULED, TAKEN, STARTED, KNOWN };
    int64_t now = tally->now_ms / 1000;

    redis_queue(tally->redis, "LLEN rq:queue:%s", queue);
    redis_queue(tally->redis, "ZCOUNT rq:scheduled:%s -inf %" PRId64, queue, now);
    redis_queue(tally->redis, "ZCARD rq:scheduled:%s", queue);
    redis_queue(tally->redis, "LLEN rq:queue:%s:intermediate", queue);
    redis_queue(tally->redis, "ZCOUNT rq:wip:%s %" PRId64 " +inf", queue, now); /* scored by when it expires */
    redis_queue(tally->redis, "SISMEMBER rq:queues rq:queue:%s", queue);

    redisReply **replies = redis_run(tally->redis, err);

    if (!replies)
        return false;
    reading_add(tally->reading, replies[QUEUED]->integer, replies[TAKEN]->integer);
    reading_add(tally->reading, replies[DUE]->integer, replies[STARTED]->integer);
    tally->not_due += replies[SCHEDULED]->integer - replies[DUE]->integer;
    if (!replies[KNOWN]->integer)
        tally_note_unused(tally, queue);
    return true;
}
