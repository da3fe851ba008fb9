/* A connection to Redis that lasts for one reading. Commands are queued, then run together as a transaction, so a
 * job that moves from one key to another is seen in exactly one of them. */
#pragma once

#include <hiredis/hiredis.h>

#include "demand/redis/address.h"

struct redis;

/* Logs in and selects the database. Every later call ends by the same monotonic deadline. It is closed with
 * `owner`. NULL on failure. */
struct redis *redis_connect(TALLOC_CTX *owner, const struct redis_address *address, const char *ca_file,
                            int64_t deadline_ms, struct error *err);

/* The format is split into arguments at its spaces. What fills a %s is never split. */
void redis_queue(struct redis *redis, const char *format, ...) PRINTF_LIKE(2, 3);

/* Runs the queued commands. Their replies, in order, last until the next call. NULL if any of them failed, after
 * which the connection is of no further use. */
redisReply **redis_run(struct redis *redis, struct error *err);
