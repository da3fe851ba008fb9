"""The daemon scales real Celery, run by its recipe, on real brokers."""
import contextlib
import os
import shlex

import celery
import pytest

from harness.programs import BUILD
from harness.redis_server import Redis
from harness.waiting import until
from harness.workers import RECIPES

APPLICATION = '''
import celery, os, pathlib, time
app = celery.Celery()
app.conf.update({settings!r})

def note(file, number):
    with open(file, "a") as stream:
        print(number, os.environ["GPUSCALE_MACHINE"], file=stream)

@app.task(name="hold")
def hold(number):
    note("begun", number)
    while not pathlib.Path(f"release-{{number}}").exists():
        time.sleep(0.05)
    note("finished", number)
'''


class Application:
    """Its one task runs until it is released. Each machine has one slot."""

    def __init__(self, system, cloud, url, demand, **settings):
        settings = {"broker_url": url, "task_default_queue": "gpu", **settings}
        (system.folder / "application.py").write_text(APPLICATION.format(settings=settings))
        self.system, self.cloud, self.demand = system, cloud, demand
        self.client = celery.Celery(set_as_current=False)
        self.client.conf.update(settings)

    def configure(self, *flags, **pool):
        script = (f"cd {self.system.folder}\n"
                  "export GPUSCALE_DATABASE={{database}} GPUSCALE_POOL={{pool}} GPUSCALE_MACHINE={{machine}}\n"
                  f"export PATH={BUILD}:/usr/bin:/bin TMPDIR=$PWD PYTHONDONTWRITEBYTECODE=1\n"
                  f"exec {RECIPES}/celery/start.sh application --hostname {{{{machine}}}} --without-mingle "
                  + shlex.join(flags))
        self.system.configure_on(self.cloud, demand=self.demand, startup_script=script,
                                 **{"listener_timeout": "12s", "idle_grace": "2s", **pool})

    def send(self, *numbers, **options):
        for number in numbers:
            self.client.send_task("hold", [number], **options)

    def release(self, *numbers):
        for number in numbers:
            (self.system.folder / f"release-{number}").touch()

    def notes(self, file):
        """Pairs of a task and its machine."""
        path = self.system.folder / file
        lines = path.read_text().splitlines() if path.exists() else []
        return sorted((int(number), machine) for number, machine in map(str.split, lines))

    def await_running(self, count):
        """Maps the tasks that run to their machines."""
        until(lambda: len(self.notes("begun")) - len(self.notes("finished")) == count, timeout=120)
        return dict(set(self.notes("begun")) - set(self.notes("finished")))


@pytest.fixture
def application(request, system, cloud):
    with contextlib.ExitStack() as stack:
        def make(broker, **settings):
            if broker == "rabbitmq":
                server, vhost = request.getfixturevalue("rabbitmq"), os.urandom(4).hex()
                return Application(system, cloud, server.create_vhost(vhost), server.demand(vhost=vhost), **settings)
            server = stack.enter_context(Redis(password="secret", tls=broker == "rediss"))
            return Application(system, cloud, server.broker_url, server.demand(flavor="celery"), **settings)
        yield make


@pytest.mark.parametrize("broker, late_acks", [
    ("rabbitmq", False), ("rabbitmq", True), ("redis", False), ("redis", True), ("rediss", False), ("rediss", True)])
def test_celery_goes_from_zero_to_three_to_zero_and_loses_no_task(system, cloud, application, broker, late_acks):
    app = application(broker, task_acks_late=late_acks)
    flags = [] if late_acks else ["--prefetch-multiplier", "4"]  # Celery's default, which the recipe lowers
    tasks = set(range(15))
    app.configure(*flags, max=3)
    controller = system.start()
    app.send(*tasks)
    first = app.await_running(3)
    assert sorted(first.values()) == cloud.billing()

    # Two machines are taken away while they run a task, and by default hold four more.
    app.configure(*flags, max=1)
    assert system.reload(controller)
    until(lambda: sum("sending SIGTERM" in (system.folder / f"{name}.log").read_text() for name in first.values()) == 2)
    system.await_passes(5)
    assert len(cloud.billing()) == 3

    # The last task outlasts the grace, and by default the broker shows nothing of it.
    last = max(tasks - set(first))
    app.release(*tasks - {last})
    until(lambda: len(cloud.billing()) == 1 and last in dict(app.notes("begun")), timeout=120)
    system.await_passes(15)
    assert system.machines("ready") == [dict(app.notes("begun"))[last]]

    app.release(last)
    system.await_zero(cloud)
    assert [number for number, _ in app.notes("finished")] == sorted(tasks)
    assert app.notes("begun") == app.notes("finished") and len(cloud.created) == 3


def test_what_one_worker_has_prefetched_from_rabbitmq_launches_nothing(system, cloud, application):
    app = application("rabbitmq")
    app.configure("--prefetch-multiplier", "7", min=1, max=1)
    controller = system.start()
    app.send(*range(8))
    app.send(*range(100, 120), countdown=3600)
    app.await_running(1)
    until(lambda: system.pool()["notes"])
    app.release(*range(7))
    until(lambda: 7 in dict(app.notes("begun")) and "19 more are prefetched" in system.cli("status").stdout)

    app.configure("--prefetch-multiplier", "7", min=1, max=10)
    assert system.reload(controller)
    system.await_passes(10)
    assert len(cloud.created) == 1 and system.pool()["desired"] == 1
