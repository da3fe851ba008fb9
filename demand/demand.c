#include "demand/demand.h"

extern const struct demand_source sql_source;
extern const struct demand_source rabbitmq_source;
extern const struct demand_source redis_source;
extern const struct demand_source sqs_source;
extern const struct demand_source prometheus_source;
extern const struct demand_source command_source;

const struct demand_source queue_source = {
    .name = "queue",
    .doc = "The built-in queue: jobs submitted to this pool with gpuscale.submit().",
};

const struct demand_source *const demand_sources[] = {
    &queue_source, &sql_source, &rabbitmq_source, &redis_source, &sqs_source, &prometheus_source, &command_source,
};
const size_t demand_source_count = COUNT_OF(demand_sources);
