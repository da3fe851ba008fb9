/* One attempt to send, on a thread of its own. These functions are for the main thread. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "controller/config/config.h"

struct delivery {
    const struct config *config; /* which owns the channel, and must last until this has ended */
    const struct channel *channel;
    const struct alert *alert;
    struct receipt receipt;
    int wake;
    bool has_thread;
    pthread_t thread;
    atomic_bool ended;
};

/* `wake` is an eventfd, signalled when it ends. */
struct delivery *delivery_start(TALLOC_CTX *owner, const struct config *config, const struct channel *channel,
                                const struct alert *alert, int wake);
/* If it has ended, frees it, sets the pointer to NULL and returns true. */
bool delivery_collect(struct delivery **delivery, struct receipt *out);
