"""How soon the controller acts on a job, and on the loss of its leader. Everything has its default unless it says."""
import http.client
import signal
import statistics
import threading
import time

import pytest

from clouds.aws import Ec2
from harness.waiting import until


def median_ms(measure, times):
    samples = [measure() * 1000 for _ in range(times)]
    return statistics.median(samples), max(samples)


def test_submit_to_create(system):
    cloud = system.use(Ec2(system.folder))
    created = threading.Event()
    cloud.inject(cloud.CREATE, lambda act: created.set() or act(), times=1000)
    system.configure_on(cloud, top={"interval": None}, provider={"refresh": "3s"}, listeners=False, idle_grace="0",
                        startup_script=None)
    system.start()
    until(lambda: cloud.calls(cloud.USAGE))

    def reaction():
        time.sleep(1)
        created.clear()
        began = time.monotonic()
        job = system.database.value("SELECT gpuscale.submit('gpu', '{}')")
        assert created.wait(60)
        took = cloud.calls(cloud.CREATE)[-1].at - began
        system.database.rows("SELECT gpuscale.cancel(%s)", job)
        until(lambda: not system.machines())
        return took

    system.database.rows("CREATE TABLE floor (n integer)")
    connection = http.client.HTTPConnection("127.0.0.1", cloud.server.server_port)

    def floor():
        time.sleep(1)
        began = time.monotonic()
        system.database.rows("INSERT INTO floor VALUES (1)")
        connection.request("POST", "/", "Action=Nothing&Version=2016-11-15")
        connection.getresponse().read()
        return cloud.requests[-1].at - began

    print("\nsubmit to RunInstances: median %.1f ms, slowest %.1f ms of 21" % median_ms(reaction, 21))
    print("floor, one commit and one loopback request: median %.1f ms" % median_ms(floor, 21)[0])


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=lambda fault: fault.name)
def test_takeover(system, cloud, fault):
    system.configure_on(cloud, top={"interval": None})
    system.start()

    def takeover():
        system.start()
        leader, elections = until(system.leader), len(until(lambda: system.events("leader.elected")))
        time.sleep(0.37 * elections)  # so that the fault meets different moments of the heartbeat and the poll
        began = time.monotonic()
        leader.send_signal(fault)
        while len(system.events("leader.elected")) == elections:
            time.sleep(0.005)
        took = time.monotonic() - began
        leader.kill()
        return took

    print(f"\n{fault.name} to the standby's first pass: median %.0f ms, slowest %.0f ms of 7" % median_ms(takeover, 7))
