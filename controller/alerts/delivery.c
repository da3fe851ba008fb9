#include "controller/alerts/delivery.h"

#include <string.h>
#include <sys/eventfd.h>

static void end(struct delivery *delivery)
{
    delivery->ended = true;
    eventfd_write(delivery->wake, 1);
}

static void *deliver(void *argument)
{
    struct delivery *delivery = argument;

    delivery->receipt = delivery->channel->type->send(delivery->channel, delivery->alert);
    end(delivery);
    return NULL;
}

struct delivery *delivery_start(TALLOC_CTX *owner, const struct config *config, const struct channel *channel,
                                const struct alert *alert, int wake)
{
    struct delivery *delivery = ARENA_NEW(owner, struct delivery);

    *delivery = (struct delivery){ .config = config, .channel = channel, .alert = alert, .wake = wake };

    int failure = pthread_create(&delivery->thread, NULL, deliver, delivery);

    delivery->has_thread = !failure;
    if (failure) {
        error_set(&delivery->receipt.trouble, ERR_UNREACHABLE, "no thread: %s", strerrordesc_np(failure));
        end(delivery);
    }
    return delivery;
}

bool delivery_collect(struct delivery **delivery, struct receipt *out)
{
    if (!*delivery || !(*delivery)->ended)
        return false;
    if ((*delivery)->has_thread)
        pthread_join((*delivery)->thread, NULL);
    *out = (*delivery)->receipt;
    TALLOC_FREE(*delivery);
    return true;
}
