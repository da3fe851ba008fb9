"""database = "embedded:DIR"."""
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from harness.waiting import until


@pytest.fixture
def folder():
    """Where an unprivileged server can reach it, with a name that needs quoting."""
    parent = Path(tempfile.mkdtemp(prefix="gpuscale-test-"))
    parent.chmod(0o755)
    yield parent / "it's a fleet"
    shutil.rmtree(parent)


def server_pid(folder):
    path = folder / "postgres/postmaster.pid"
    return path.exists() and int(path.read_text().split("\n")[0] or 0)


def state_of(system, job):
    return system.json("jobs", job)["jobs"][0]["state"]


def test_the_server_runs_while_any_controller_does_and_keeps_its_data(folder, system, local):
    system.configure_on(local, top={"database": f"embedded:{folder}"})
    system.cli("plan")
    assert "gpuscale run" in system.cli("status", status=1).stderr and not folder.exists()

    first, second = system.spawn(), system.spawn()
    until(lambda: "leader.elected" in first.output() + second.output(), timeout=120)
    job = system.json("submit", "gpu")["id"]
    until(lambda: state_of(system, job) == "done")
    assert Path(f"/proc/{server_pid(folder)}").stat().st_uid != 0

    crashed = server_pid(folder)
    os.kill(crashed, signal.SIGQUIT)
    until(lambda: server_pid(folder) not in (crashed, 0))
    until(lambda: not local.billing())

    assert first.stop() == 0 and server_pid(folder)
    assert second.stop() == 0 and not server_pid(folder)
    assert state_of(system, job) == "done" and not server_pid(folder)


def test_a_path_too_long_for_a_socket_is_refused(folder, system, local):
    system.configure_on(local, top={"database": f"embedded:{folder}{'x' * 80}"})
    assert "at most 84 bytes" in system.cli("run", status=1).stderr
