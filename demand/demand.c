#include "demand/demand.h"

extern const struct demand_source sql_source __attribute__((weak));
extern const struct demand_source rabbitmq_source __attribute__((weak));
extern const struct demand_source redis_source __attribute__((weak));
extern const struct demand_source sqs_source __attribute__((weak));
extern const struct demand_source prometheus_source __attribute__((weak));
extern const struct demand_source command_source __attribute__((weak));

const struct demand_source queue_source = {
    .name = "queue",
    .doc = "The built-in queue: jobs submitted to this pool with gpuscale.submit().",
};

const struct demand_source *const demand_sources[] = {
    &queue_source, &sql_source, &rabbitmq_source, &redis_source, &sqs_source, &prometheus_source, &command_source,
};
const size_t demand_source_count = COUNT_OF(demand_sources);
