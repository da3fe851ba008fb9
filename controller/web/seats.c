#include "controller/web/seats.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

#include "common/clock.h"
#include "common/duration.h"

static const int64_t REQUEST_MS = SECONDS(5), ANSWER_MS = SECONDS(60);

struct seat {
    int socket;
    int64_t until_ms; /* 0 while it is free */
};

struct seats {
    pthread_t usher;
    pthread_mutex_t lock;
    pthread_cond_t closing;
    bool is_closed;
    struct seat all[SEAT_COUNT];
};

static void vacate(struct seat *seat)
{
    if (seat->until_ms)
        shutdown(seat->socket, SHUT_RDWR);
    seat->until_ms = 0;
}

static void *usher(void *argument)
{
    struct seats *seats = argument;

    pthread_mutex_lock(&seats->lock);
    while (!seats->is_closed) {
        struct timespec next;

        for (size_t i = 0; i < SEAT_COUNT; i++)
            if (seats->all[i].until_ms <= clock_monotonic_ms())
                vacate(&seats->all[i]);
        clock_gettime(CLOCK_MONOTONIC, &next);
        next.tv_sec++;
        pthread_cond_clockwait(&seats->closing, &seats->lock, CLOCK_MONOTONIC, &next);
    }
    pthread_mutex_unlock(&seats->lock);
    return NULL;
}

static int dismiss_usher(struct seats *seats)
{
    pthread_mutex_lock(&seats->lock);
    seats->is_closed = true;
    pthread_cond_signal(&seats->closing);
    pthread_mutex_unlock(&seats->lock);
    return pthread_join(seats->usher, NULL);
}

struct seats *seats_new(TALLOC_CTX *owner)
{
    struct seats *seats = ARENA_NEW(owner, struct seats);

    *seats = (struct seats){ .lock = PTHREAD_MUTEX_INITIALIZER, .closing = PTHREAD_COND_INITIALIZER };
    if (pthread_create(&seats->usher, NULL, usher, seats) != 0)
        abort();
    talloc_set_destructor(seats, dismiss_usher);
    return seats;
}

void seats_take(struct seats *seats, int socket)
{
    struct seat *seat = seats->all;

    pthread_mutex_lock(&seats->lock);
    for (size_t i = 1; i < SEAT_COUNT; i++)
        if (seats->all[i].until_ms < seat->until_ms)
            seat = &seats->all[i];
    vacate(seat);
    *seat = (struct seat){ socket, clock_monotonic_ms() + REQUEST_MS };
    pthread_mutex_unlock(&seats->lock);
}

static void set_deadline(struct seats *seats, int socket, int64_t until_ms)
{
    pthread_mutex_lock(&seats->lock);
    for (size_t i = 0; i < SEAT_COUNT; i++)
        if (seats->all[i].until_ms && seats->all[i].socket == socket)
            seats->all[i].until_ms = until_ms;
    pthread_mutex_unlock(&seats->lock);
}

void seats_extend(struct seats *seats, int socket)
{
    set_deadline(seats, socket, clock_monotonic_ms() + ANSWER_MS);
}

void seats_leave(struct seats *seats, int socket)
{
    set_deadline(seats, socket, 0);
}
