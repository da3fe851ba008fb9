#include "controller/cli/init/choices.h"

#include "common/compiler.h"

EMBED(local_script, "controller/cli/init/local.sh.in");
EMBED(vm_script, "controller/cli/init/vm.sh.in");
EMBED(container_script, "controller/cli/init/container.sh.in");

#define SHARED_DATABASE "\"env:DATABASE_URL\";  # a Postgres that the machines can reach too"

/* clang-format off */
const struct provider_choice provider_choices[] = {
    { "local", .options = "", .target = "",
      .database = "\"embedded:/var/tmp/gpuscale-trial-@UID@\";  # or the connection string of a Postgres of yours",
      .script = local_script, .manual = "local.md" },
    { "aws", .options = " region = \"us-east-1\";",
      .target = " machine_type = \"g5.xlarge\"; image = \"YOUR_AMI\"; subnets = [\"YOUR_SUBNET\"];",
      .database = SHARED_DATABASE, .script = vm_script, .manual = "aws.md", .on_aws = true },
    { "aws-batch", .options = " region = \"us-east-1\";",
      .target = " job_queues = [\"YOUR_JOB_QUEUE\"]; job_definition = \"YOUR_JOB_DEFINITION\";",
      .database = SHARED_DATABASE, .script = container_script, .manual = "aws.md", .on_aws = true },
    { "gcp", .options = " project = \"your-project\";",
      .target = " machine_type = \"g2-standard-4\"; image = \"family/your-image\"; zones = [\"us-central1-a\"];",
      .database = SHARED_DATABASE, .script = vm_script, .manual = "gcp.md" },
    { "paperspace", .options = " api_key = \"env:PAPERSPACE_API_KEY\";",
      .target = " machine_type = \"A4000\"; template = \"YOUR_TEMPLATE_ID\"; regions = [\"ny2\"];",
      .database = SHARED_DATABASE, .script = vm_script, .manual = "paperspace.md" },
    { "exec", .options = " command = [\"./your-provider\"];", .target = " machine_type = \"your-type\";",
      .database = SHARED_DATABASE, .script = vm_script, .manual = "exec.md" },
    { 0 },
};

#define REDIS(flavor) "type = \"redis\"; flavor = \"" flavor "\"; url = \"env:REDIS_URL\"; queues = [\"your-queue\"];"
#define RABBITMQ "type = \"rabbitmq\"; url = \"https://your-broker.example.com:15671\"; queues = [\"your-queue\"];\n" \
                 "             user = \"gpuscale\"; password = \"env:RABBITMQ_PASSWORD\";"
#define CELERY "--supervise 'celery --workdir /your/app --app your_app worker --queues your-queue " \
               "--concurrency {{slots}} --prefetch-multiplier 1'"
#define RQ "--supervise 'rq worker --url redis://your-redis --path /your/app --with-scheduler your-queue'"
#define CONSUMER "--supervise /your/consumer"

const struct demand_choice demand_choices[] = {
    { "queue", "type = \"queue\";", "--exec cat", .manual = "worker.md" },
    { "sql", "type = \"sql\"; database = \"env:APP_DATABASE_URL\";\n"
             "             query = \"SELECT count(*) FILTER (WHERE state = 'new') AS waiting,\n"
             "                             count(*) FILTER (WHERE state = 'busy') AS running FROM your_jobs\";",
      CONSUMER, .manual = "demand/sql.md" },
    { "celery-redis", REDIS("celery"), CELERY, .manual = "demand/redis.md" },
    { "celery-rabbitmq", RABBITMQ, CELERY, .manual = "demand/rabbitmq.md",
      .advice = " Set Celery's task_acks_late, or a running task counts as none." },
    { "rq", REDIS("rq"), RQ, .manual = "demand/redis.md" },
    { "bullmq", REDIS("bullmq"), "--supervise 'node /your/worker.js'", .manual = "demand/redis.md" },
    { "redis", REDIS("list"), CONSUMER, .manual = "demand/redis.md" },
    { "rabbitmq", RABBITMQ, CONSUMER, .manual = "demand/rabbitmq.md" },
    { "sqs", "type = \"sqs\"; provider = \"@AWS@\";\n"
             "             queues = [\"https://sqs.us-east-1.amazonaws.com/YOUR_ACCOUNT/your-queue\"];",
      CONSUMER, .manual = "demand/sqs.md", .needs_aws = true },
    { "prometheus", "type = \"prometheus\"; url = \"http://your-prometheus.example.com:9090\";\n"
                    "             query = \"sum(your_jobs_waiting)\"; running_query = \"sum(your_jobs_running)\";",
      CONSUMER, .manual = "demand/prometheus.md" },
    { "command", "type = \"command\"; command = [\"./your-backlog\"];", CONSUMER, .manual = "demand/command.md" },
    { 0 },
};
