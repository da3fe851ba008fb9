"""What the `redis` and `rabbitmq` sources see of real Celery."""
import os
import sys

import celery
import pytest

from harness.demand_driver import DemandDriver
from harness.programs import kill_group
from harness.redis_server import Redis
from harness.waiting import until

APPLICATION = '''
import celery, pathlib, time
app = celery.Celery()
app.conf.update({settings!r})

@app.task(name="hold")
def hold():
    pathlib.Path("begun").touch()
    while not pathlib.Path("released").exists():
        time.sleep(0.05)
'''
EXACT = {"task_acks_late": True, "worker_prefetch_multiplier": 1}


class Application:
    """Its one task runs until the file `released` exists."""

    def __init__(self, processes, url, demand, settings):
        settings = {"broker_url": url, "task_default_queue": "gpu", **settings}
        (processes.folder / "application.py").write_text(APPLICATION.format(settings=settings))
        self.processes = processes
        self.client = celery.Celery(set_as_current=False)
        self.client.conf.update(settings)
        self.driver = DemandDriver(processes, demand)

    def send(self, count=1, **options):
        for _ in range(count):
            self.client.send_task("hold", **options)

    def start_worker(self):
        return self.processes.start(sys.executable, "-m", "celery", "-A", "application", "worker", "-c", "1",
                                    "--without-gossip", "--without-mingle", cwd=self.processes.folder)

    def begins(self):
        until((self.processes.folder / "begun").exists)

    def release(self):
        (self.processes.folder / "released").touch()

    def shows(self, waiting, running):
        until(lambda: self.driver.counts() == (waiting, running))


@pytest.fixture
def on_rabbitmq(processes, rabbitmq):
    vhost = os.urandom(4).hex()
    return lambda **settings: Application(
        processes, rabbitmq.create_vhost(vhost), rabbitmq.demand(vhost=vhost), settings)


@pytest.fixture
def on_redis(processes):
    with Redis(password="secret", tls=True) as server:
        yield lambda demand={}, **settings: Application(
            processes, server.broker_url, server.demand(flavor="celery", **demand), settings)


@pytest.fixture(params=["on_redis", "on_rabbitmq"])
def on_either(request):
    return request.getfixturevalue(request.param)


def test_by_default_prefetched_tasks_show_and_the_running_one_does_not(on_either):
    app = on_either()
    app.send()
    app.shows(1, 0)
    app.start_worker()
    app.begins()
    app.shows(0, 0)
    app.send(9)
    app.shows(5, 4)
    assert app.driver.read()["prefetched"]


def test_with_late_acks_the_counts_are_exact(on_either):
    app = on_either(**EXACT)
    app.send(10)
    app.start_worker()
    app.begins()
    app.shows(9, 1)
    app.release()
    app.shows(0, 0)


def test_tasks_of_every_priority_are_counted(on_redis):
    app = on_redis()
    for priority in range(10):
        app.send(priority=priority)
    found = app.driver.read()
    assert (found["waiting"], found["note"]) == (10, None)


def test_renamed_keys_are_followed(on_redis):
    app = on_redis({"prefix": "app:", "separator": ":", "unacked_key": "held"}, **EXACT, broker_transport_options={
        "global_keyprefix": "app:", "sep": ":", "unacked_key": "held", "priority_steps": list(range(10))})
    for priority in range(10):
        app.send(priority=priority)
    app.shows(10, 0)
    app.start_worker()
    app.begins()
    app.shows(9, 1)


def test_tasks_due_in_an_hour_want_no_machine_with_or_without_a_worker(on_redis):
    app = on_redis(worker_prefetch_multiplier=7)
    app.send(20, countdown=3600)
    app.send(8)
    worker = app.start_worker()
    app.begins()
    app.shows(0, 7)
    assert app.driver.read()["note"] == "20 jobs not due yet"
    app.release()
    app.shows(0, 0)
    assert worker.stop() == 0
    found = app.driver.read()
    assert (found["waiting"], found["running"], found["note"]) == (0, 0, "20 jobs not due yet")


def test_the_task_of_a_killed_worker_is_still_counted(on_redis):
    app = on_redis(**EXACT)
    app.send()
    worker = app.start_worker()
    app.begins()
    kill_group(worker)
    assert app.driver.counts() == (0, 1)
