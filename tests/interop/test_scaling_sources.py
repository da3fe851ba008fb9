"""The daemon scales by what real RabbitMQ, RQ, Prometheus and Jupyter say."""
import contextlib
import datetime
import json
import os
import shutil
import sys
import urllib.request

import kombu
import pytest
import rq

from clouds.aws import Ec2
from harness.postgres import unprivileged_folder
from harness.programs import BUILD, ROOT
from harness.prometheus import Prometheus
from harness.redis_server import Redis
from harness.waiting import accepts_connections, free_port, until
from harness.workers import RECIPES

WITHOUT_WORKERS = {"listeners": False, "startup_script": None, "idle_grace": "0"}


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="module")
def prometheus():
    with Prometheus() as server:
        yield server


@contextlib.contextmanager
def amqp_queue(url):
    with kombu.Connection(url) as connection, connection.SimpleQueue("gpu") as queue:
        yield queue


def publish(queue, count):
    for _ in range(count):
        queue.put("work")


def await_ready(system, count):
    until(lambda: len(system.machines("ready")) == count, what=f"{count} ready machines")


def test_a_rabbitmq_pool_follows_its_queue_from_before_it_is_declared(system, cloud, rabbitmq):
    url = rabbitmq.create_vhost(vhost := os.urandom(4).hex())
    system.configure_on(cloud, demand=rabbitmq.demand(vhost=vhost, timeout="2s"), max=20, **WITHOUT_WORKERS)
    system.start()
    assert "queue gpu" in until(lambda: system.events("demand.unknown"))[0]
    assert "does not exist" in system.blocked("demand_unknown") and not cloud.created

    with amqp_queue(url) as queue:
        publish(queue, 1)
        await_ready(system, 1)
        held = [queue.get_nowait()]
        until(lambda: system.pool()["running"] == 1)
        system.await_passes(10)
        assert len(cloud.created) == len(cloud.billing()) == 1

        publish(queue, 4)
        await_ready(system, 5)
        held += [queue.get_nowait() for _ in range(4)]
        until(lambda: system.pool()["running"] == 5)
        publish(queue, 5)
        await_ready(system, 10)

        with rabbitmq.frozen():
            until(lambda: "Timeout" in system.blocked("demand_unknown"))
            system.await_passes(10)
        assert len(cloud.created) == len(system.machines("ready")) == 10

        queue.clear()
        for message in held:
            message.ack()
        system.await_zero(cloud)


def test_the_smallest_set_up_works_from_its_example(system, rabbitmq):
    ec2, folder = system.use(Ec2(system.folder)), unprivileged_folder()
    folder.chmod(0o755)
    system.callback(shutil.rmtree, folder)
    rabbitmq.api("PUT", "users", "gpuscale", password="hunter2", tags="monitoring")
    rabbitmq.api("PUT", "permissions", "/", "gpuscale", configure="^$", write="^$", read="^$")
    ours = {"/var/lib/gpuscale": str(folder), "https://rabbit.example.com:15671": rabbitmq.url, '"5m"': '"1s"',
            **{f"i-0123456789abcdef{number}": ec2.add_existing(f"gpu-{number}") for number in range(3)}}
    text = (ROOT / "examples/rabbitmq-ec2.conf").read_text()
    for example, actual in ours.items():
        text = text.replace(example, actual)
    system.path.write_text(text)
    system.env.update(AWS_ENDPOINT_URL=ec2.url, RABBITMQ_PASSWORD="hunter2")

    with amqp_queue(f"amqp://guest:guest@127.0.0.1:{rabbitmq.amqp_port}") as queue:
        publish(queue, 5)
        until(lambda: "5 waiting" in system.cli("check", "--online", status=None).stdout)
        system.cli("check", "--online")
        controller = system.start()
        until(lambda: ec2.billing() == ["gpu-0", "gpu-1", "gpu-2"])

        for _ in range(4):
            queue.get_nowait().ack()
        last = queue.get_nowait()
        until(lambda: (system.pool()["waiting"], system.pool()["running"]) == (0, 1))
        assert len(ec2.billing()) == 3

        last.ack()
        until(lambda: [each["state"] for each in system.pool()["machines"]] == ["parked"] * 3)
    assert not ec2.billing() and not ec2.calls(ec2.CREATE) and not ec2.calls(ec2.DESTROY)
    assert controller.stop() == 0 and not (folder / "postgres/postmaster.pid").exists()


def test_an_rq_job_that_comes_due_with_no_worker_alive_gets_a_machine_and_runs(system, cloud, redis):
    consumer = f"exec {sys.executable} -m rq.cli worker --with-scheduler --url {redis.broker_url} gpu"
    system.configure_on(cloud, demand=redis.demand(flavor="rq"), idle_grace="2s",
                        startup_script=system.worker_script(mode=("--supervise", consumer)))
    system.start()
    queue = rq.Queue("gpu", connection=redis.client)
    queue.enqueue_in(datetime.timedelta(hours=1), "os.getpid")
    system.await_passes(5)
    assert not cloud.created

    job = queue.enqueue_in(datetime.timedelta(seconds=1), "time.sleep", 3)
    until(lambda: job.get_status() == "finished")
    system.await_zero(cloud)
    assert len(cloud.created) == 1


def test_a_prometheus_pool_grows_holds_while_the_series_is_gone_and_returns_to_zero(system, cloud, prometheus):
    prometheus.metrics = {"waiting": 2, "running": 1}
    system.configure_on(cloud, demand=prometheus.demand("waiting", running_query="running"), **WITHOUT_WORKERS)
    system.start()
    await_ready(system, 3)

    prometheus.metrics = {}
    assert "matches no series" in until(lambda: system.blocked("demand_unknown"))
    system.await_passes(5)
    assert len(cloud.billing()) == 3

    prometheus.metrics = {"waiting": 0, "running": 0}
    system.await_zero(cloud)


def test_sources_add_up_and_with_one_unknown_the_pool_grows_but_does_not_shrink(system, cloud, redis, prometheus):
    prometheus.metrics = {"batch": 1}
    redis.client.rpush("gpu", "a")
    system.configure_on(cloud, demand=[{"type": "queue"}, redis.demand(), prometheus.demand("batch")],
                        startup_script=system.gated_script())
    system.start()
    system.submit()
    await_ready(system, 3)

    prometheus.metrics = {}
    assert "prometheus" in until(lambda: system.blocked("demand_unknown"))
    redis.client.rpush("gpu", "b", "c")
    await_ready(system, 4)

    redis.client.delete("gpu")
    system.open_gate()
    until(lambda: system.jobs("done"))
    system.await_passes(10)
    assert len(system.machines("ready")) == 4

    prometheus.metrics = {"batch": 0}
    system.await_zero(cloud)


def test_a_jupyter_server_is_found_through_status_and_kept_while_a_kernel_is_open(system, cloud):
    def ask(method, path):
        request = urllib.request.Request(f"{url}/api/{path}", method=method, headers={"Authorization": "token s3cret"})
        with urllib.request.urlopen(request) as reply:
            return json.loads(reply.read() or "null")

    (system.folder / "jupyter_server_config.py").write_text("c.ServerApp.allow_root = True\n")
    cloud.guest_env = {"JUPYTER_TOKEN": "s3cret", "HOME": system.folder, "JUPYTER_CONFIG_DIR": system.folder,
                       "PATH": f"{BUILD}:/usr/bin:/bin", "GPUSCALE_DATABASE": system.database.url}
    pool = {"listener_timeout": "6s", "startup_script": "GPUSCALE_POOL={{pool}} GPUSCALE_MACHINE={{machine}} "
            f"exec {RECIPES}/notebook/start.sh 127.0.0.1 {(port := free_port())}"}
    system.configure_on(cloud, min=1, **pool)
    controller = system.start()
    await_ready(system, 1)
    url = system.pool()["listeners"][0]["name"]
    until(lambda: accepts_connections(port))
    kernel = ask("POST", "kernels")["id"]
    until(lambda: system.pool()["running"])

    system.configure_on(cloud, min=0, **pool)
    assert system.reload(controller)
    system.await_passes(15)
    assert ask("GET", "kernels") and cloud.billing()

    ask("DELETE", f"kernels/{kernel}")
    system.await_zero(cloud)
