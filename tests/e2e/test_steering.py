"""An operator's overrides: hold, pause, resume and drain."""
import signal

import pytest

from harness.programs import GPUSCALE
from harness.waiting import until


def overrides(pool):
    return {key: pool[key] for key in ("paused_at", "hold_machines", "hold_until")}


def test_a_deployment_reaches_all_three_stopped_instances(system, cloud):
    names = [cloud.add_existing(name) for name in ("a", "b", "c")]
    cloud.boot_delay = 0.3
    system.configure_on(cloud, target={"instances": names}, max=3, listeners=False, startup_script=None,
                        demand={"type": "sql", "query": "SELECT 0 AS waiting, 0 AS running"})
    system.start()

    held = system.cli("hold", "gpu", "--machines", 3, "--wait")
    assert held.stdout.split() == [cloud.named(name).address for name in names]
    assert held.stderr.endswith("3 of 3 ready\n")
    system.await_passes(6)  # longer than the grace
    assert cloud.billing() == names
    again = system.json("hold", "gpu", "--machines", 3, "--wait")
    assert [machine["name"] for machine in again["machines"]] == names

    system.cli("resume", "gpu")
    until(lambda: system.machines("parked") == names)
    assert not cloud.billing() and not cloud.calls(cloud.CREATE) and not cloud.calls(cloud.DESTROY)

    system.cli("hold", "gpu", "--machines", 3, "--wait")  # a restarted instance is waited for afresh
    assert cloud.billing() == names
    assert system.cli("drain", "b").stdout == "b will be released, busy or not.\n"
    until(lambda: len(cloud.calls(cloud.START)) >= 7 and len(system.machines("ready")) == 3)
    assert not any(machine["drain_asked"] for machine in system.pool()["machines"])


def test_overrides_outlive_the_leader_and_show_in_plan_and_status(system, cloud):
    system.configure_on(cloud)
    leader, standby = system.start(), system.start()
    until_when = system.json("hold", "gpu", "--machines", 1, "--for", "2h", "--wait")["hold_until"]
    first, = system.machines()
    paused_at = system.json("pause", "gpu")["paused_at"]
    system.await_passes(1)
    assert "after `gpuscale resume gpu`" in system.cli("drain", first).stdout

    leader.kill()
    until(lambda: system.leader() is standby)
    system.await_passes()
    assert system.machines("ready") == cloud.billing() == [first]
    for command in "plan", "status":
        assert overrides(system.json(command)["pools"][0]) == \
            {"paused_at": paused_at, "hold_machines": 1, "hold_until": until_when}
        text = system.cli(command).stdout
        assert "HOLDING 1, PAUSED" in text and until_when in text and paused_at in text
        assert "drain of 1 machine has to wait" in text
    assert system.pool()["machines"][0]["drain_asked"] and "an operator asked to drain it" in text

    system.cli("resume", "gpu")
    until(lambda: not system.machines() and not cloud.billing())
    assert system.events("machine.draining") == [f"{first} is draining: an operator asked for it"]
    assert overrides(system.pool()) == {"paused_at": None, "hold_machines": 0, "hold_until": None}


def test_a_paused_pool_launches_nothing_and_says_so_even_without_a_leader(system, cloud):
    cloud.boot_delay = 3600
    system.configure_on(cloud)
    controller = system.start()
    controller.stop()
    system.cli("pause", "gpu")
    assert "PAUSED" in system.cli("status").stdout

    system.submit()
    system.start()
    system.await_passes()
    assert system.blocked("paused") and not cloud.calls(cloud.CREATE)
    assert system.json("resume", "gpu") == {"pool": "gpu", "resumed": True}
    until(cloud.billing)
    assert "neither paused nor held" in system.cli("resume", "gpu").stdout


def test_a_drained_pool_finishes_its_jobs_and_a_drained_machine_is_replaced(system, cloud):
    system.configure_on(cloud, min=1, startup_script=system.gated_script())
    system.start()
    system.submit(2)
    until(lambda: system.jobs("running") == 2)
    old = sorted(system.machines())
    assert [machine["name"] for machine in system.json("drain", "gpu")["machines"]] == old
    until(lambda: sorted(system.machines("draining")) == old)

    system.open_gate()
    until(lambda: sorted(system.machines("gone")) == old)
    assert system.jobs("done") == 2 and sorted(system.runs()) == [1, 2]
    second, = until(lambda: system.machines("ready"))
    assert second in system.cli("drain", cloud.named(second).id).stdout
    until(lambda: second in system.machines("gone") and system.machines())


def test_waiting_for_a_hold_tells_what_is_in_the_way_and_fails_when_it_ends(system, queue, cloud, processes):
    cloud.sold_out.add("gpu")
    system.configure_on(cloud)
    waiting = processes.start(GPUSCALE, "hold", "gpu", "--machines", 2, "--wait", "-c", system.path)
    until(lambda: "0 of 2 ready: no controller leads" in waiting.output())
    system.start()
    until(lambda: "sold out" in waiting.output())
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait(60) == 1 and "the hold stays" in waiting.output()

    late = system.cli("hold", "gpu", "--machines", 2, "--wait", "--timeout", "300ms", status=1)
    assert not late.stdout and "gave up waiting" in late.stderr and system.pool()["hold_machines"] == 2
    assert "the hold ended" in system.cli("hold", "gpu", "--machines", 2, "--for", "500ms", "--wait", status=1).stderr
    assert system.json("plan")["pools"][0]["desired"] == 0


@pytest.mark.parametrize("words, status, message", [
    ("hold gpu", 64, "say how many machines"),
    ("hold gpu --machines 11", 64, "has a max of 10"),
    ("hold gpu --machines 1 --for 60", 64, "must be a duration"),
    ("hold gpu --machines 1 --timeout 1m", 64, "goes with --wait"),
    ("hold gpus --machines 1", 1, "did you mean gpu?"),
    ("pause gpus", 1, "did you mean gpu?"),
    ("resume gpus", 1, "did you mean gpu?"),
    ("drain gpu'--", 1, "neither a pool nor a running machine")])
def test_a_slip_changes_nothing_and_is_explained(system, queue, local, words, status, message):
    system.configure_on(local)
    assert message in system.cli(*words.split(), status=status).stderr
    assert queue.value("SELECT count(*) FROM gpuscale.pools") == 0
