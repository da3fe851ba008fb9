"""What the `redis` source sees of real RQ."""
import datetime
import sys

import pytest
import rq

from harness.demand_driver import DemandDriver
from harness.redis_server import Redis
from harness.waiting import until


@pytest.fixture
def server():
    with Redis() as started:
        yield started


def test_a_job_is_followed_from_waiting_to_done(processes, server, tmp_path):
    driver = DemandDriver(processes, server.demand(flavor="rq"))
    for _ in range(3):
        rq.Queue("gpu", connection=server.client).enqueue("os.system", "until [ -e released ]; do sleep 0.1; done")
    assert driver.counts() == (3, 0)
    processes.start(sys.executable, "-m", "rq.cli", "worker", "--url", server.broker_url, "gpu", cwd=tmp_path)
    until(lambda: driver.counts() == (2, 1))
    (tmp_path / "released").touch()
    until(lambda: driver.counts() == (0, 0))


def test_a_job_comes_due_with_no_worker_to_promote_it(processes, server):
    driver = DemandDriver(processes, server.demand(flavor="rq"))
    queue = rq.Queue("gpu", connection=server.client)
    queue.enqueue_in(datetime.timedelta(hours=1), "os.getpid")
    assert driver.counts() == (0, 0)
    queue.enqueue_in(datetime.timedelta(seconds=1), "os.getpid")
    until(lambda: driver.counts() == (1, 0))
    assert (len(queue), driver.read()["note"]) == (0, "1 job not due yet")
