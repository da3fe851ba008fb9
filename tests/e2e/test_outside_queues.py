"""The daemon scales by a queue that is not its own. The tests play the consumers; tests/interop has real ones."""
import json
import time

import pytest

from harness.redis_server import Redis
from harness.waiting import until


@pytest.fixture(scope="module")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
def keys(redis):
    redis.client.flushall()
    return redis.client


def celery_task(eta=None):
    return {"body": "", "headers": {"eta": eta}}


def supervising(system, *flags):
    """A consumer that is busy while the file `MACHINE.busy` exists, and finishes that before it exits."""
    busy = f'{system.folder}/"$GPUSCALE_MACHINE".busy'
    consumer = f"trap 'draining=1' TERM; while [ -e {busy} ] || [ -z \"$draining\" ]; do sleep 0.1; done"
    return system.worker_script("--busy-check", f"[ -e {busy} ] && echo 1 || echo 0", "--check-interval", "200ms",
                                *flags, mode=("--supervise", consumer))


def occupy(system, machine):
    (system.folder / f"{machine}.busy").touch()
    until(lambda: any(each["busy"] for each in system.pool()["machines"] if each["name"] == machine))


def vacate(system, machine):
    (system.folder / f"{machine}.busy").unlink()


def test_work_in_flight_keeps_its_machine_and_only_waiting_work_adds_more(system, cloud, redis, keys):
    keys.rpush("bull:gpu:active", 1)
    system.configure_on(cloud, demand=redis.demand(flavor="bullmq"), listeners=False, startup_script=None,
                        idle_grace="0")
    system.start()
    first = until(lambda: system.machines("ready"))
    system.await_passes(5)
    assert system.machines() == first and len(cloud.created) == 1

    keys.rpush("bull:gpu:active", 2, 3, 4, 5)
    until(lambda: len(system.machines("ready")) == 5)
    keys.rpush("bull:gpu:wait", 6, 7, 8, 9, 10)
    until(lambda: len(system.machines("ready")) == 10)
    assert system.pool()["desired"] == 10 and not system.events("machine.draining")


def test_a_task_that_the_broker_no_longer_shows_keeps_its_machine(system, cloud, redis, keys):
    keys.rpush("gpu", json.dumps(celery_task()))
    system.configure_on(cloud, demand=redis.demand(flavor="celery"), startup_script=supervising(system), max=1,
                        listener_timeout="6s")
    system.start()
    machine, = until(lambda: system.machines("ready"))
    occupy(system, machine)
    keys.delete("gpu")

    system.await_passes(8)
    assert system.machines("ready") == [machine] and system.pool()["running"] == 1

    vacate(system, machine)
    system.await_zero(cloud)


def test_celery_tasks_of_every_priority_get_a_machine(system, cloud, redis, keys):
    for priority in range(10):
        keys.rpush(f"gpu\x06\x16{priority}" if priority else "gpu", json.dumps(celery_task()))
    system.configure_on(cloud, demand=redis.demand(flavor="celery"), startup_script=None, max=20)
    system.start()

    until(lambda: len(system.machines("booting")) == 10)
    assert system.pool()["desired"] == 10


def test_no_machine_is_launched_for_tasks_that_are_prefetched_or_not_due(system, cloud, redis, keys):
    system.configure_on(cloud, demand=redis.demand(flavor="celery"), startup_script=supervising(system), min=1,
                        listener_timeout="6s")
    system.start()
    occupy(system, *until(lambda: system.machines("ready")))

    later = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(time.time() + 3600))
    tasks = [celery_task()] * 7 + [celery_task(later)] * 20
    keys.hset("unacked", mapping={tag: json.dumps([task, "", "gpu"]) for tag, task in enumerate(tasks)})

    until(lambda: "6 more are prefetched" in system.cli("status").stdout)
    assert "20 jobs not due yet" in system.cli("status").stdout and len(system.machines()) == 1


def test_a_source_that_times_out_shrinks_nothing_and_is_reported_once(system, cloud, redis, keys):
    keys.rpush("gpu", *range(6))
    system.configure_on(cloud, demand=redis.demand(timeout="1s"), listeners=False, startup_script=None, idle_grace="0")
    system.start()
    until(lambda: len(system.machines("ready")) == 6)

    with redis.frozen():
        until(lambda: system.events("demand.unknown"))
        system.await_passes(8)
        assert "Demand: unknown" in system.cli("status").stdout and len(system.machines("ready")) == 6
    keys.delete("gpu")

    system.await_zero(cloud)
    assert [len(system.events("demand.unknown", phase)) for phase in (None, "began", "ended")] == [2, 1, 1]


def test_a_delayed_job_that_comes_due_with_no_worker_alive_starts_a_machine(system, cloud, redis, keys):
    def delay_until(seconds):
        keys.zadd("bull:gpu:delayed", {"1": int(seconds * 1000) * 4096})

    delay_until(time.time() + 3600)
    system.configure_on(cloud, demand=redis.demand(flavor="bullmq"), startup_script=None)
    system.start()
    until(lambda: "1 job not due yet" in system.cli("status").stdout)
    assert not system.machines()

    delay_until(time.time() + 0.5)
    until(cloud.billing)


def test_a_notebook_in_use_keeps_its_machine_while_others_go_and_status_gives_its_address(system, cloud):
    pool = {"startup_script": supervising(system, "--name", "notebook"), "listener_timeout": "6s"}
    system.configure_on(cloud, min=3, **pool)
    controller = system.start()
    until(lambda: len(system.machines("ready")) == 3)
    used = system.machines()[1]
    occupy(system, used)

    system.configure_on(cloud, min=0, **pool)
    assert system.reload(controller)
    until(lambda: system.machines() == cloud.billing() == [used])
    machine, = system.pool()["machines"]
    assert (machine["state"], machine["busy"], machine["address"]) == ("ready", 1, cloud.named(used).address)

    vacate(system, used)
    system.await_zero(cloud)
