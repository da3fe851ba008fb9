"""Several controllers, and what happens to them and to their database."""
import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from clouds.base import lose_reply, lose_request
from clouds.generic import Generic
from harness.postgres import Postgres
from harness.system import System
from harness.waiting import throughout, until


def sessions_waiting_for_a_lock(system):
    return system.database.value("SELECT count(*) FROM pg_locks WHERE NOT granted AND pid IN "
                                 "(SELECT pid FROM pg_stat_activity WHERE datname = current_database())")


def test_eight_controllers_on_an_empty_database_make_one_schema_one_leader_and_one_machine(system, cloud):
    system.configure_on(cloud, idle_grace="1h")
    controllers = [system.spawn() for _ in range(8)]
    until(lambda: sum("standing by" in controller.output() for controller in controllers) == 7)
    until(lambda: system.database.value("SELECT to_regclass('gpuscale.jobs')"))
    system.submit()
    until(lambda: system.jobs("done"))
    assert len(cloud.created) == 1 and len(system.events("leader.elected")) == 1
    assert all(controller.poll() is None and " error " not in controller.output() for controller in controllers)


def test_sigterm_hands_over_and_leaves_the_machines_running(system, cloud):
    system.configure_on(cloud, min=2)
    first, second = system.start(), system.start()
    machines = until(lambda: len(system.machines("ready")) == 2 and system.machines())
    assert first.stop() == 0
    until(lambda: system.leader() is second)
    system.await_passes()
    assert system.machines("ready") == machines and len(cloud.created) == 2

    assert second.stop() == 0
    assert "NO LEADER" in system.cli("status").stdout and len(cloud.billing()) == 2


def test_a_controller_killed_between_a_create_and_its_record_leaves_one_tracked_machine(system, cloud):
    killed = threading.Event()

    def accept_and_kill(act):
        act()
        first.kill()
        killed.set()
    cloud.list_lag = 1
    cloud.inject(cloud.CREATE, accept_and_kill)
    system.configure_on(cloud, idle_grace="1h")
    first = system.start()
    system.start()
    system.submit()
    until(killed.is_set)
    until(lambda: system.jobs("done") and system.pool()["machines"][0]["id"])
    assert [machine.name for machine in cloud.created] == system.machines()


def test_a_lost_create_is_sent_again_only_where_that_is_safe(system, cloud):
    safe = system.use(Generic(system.folder, idempotent=True))
    safe.list_lag = cloud.list_lag = 3600
    for each in safe, cloud:
        each.inject(each.CREATE, lose_reply)
    system.configure({"safe": safe.provider(), "unsafe": cloud.provider()},
                     [{"name": name, "min": 1, "startup_script": None, "targets": [{"provider": name}]}
                      for name in ("safe", "unsafe")])
    system.start()
    until(lambda: system.machines("booting"))
    system.await_passes(5)
    assert len(safe.calls(safe.CREATE)) == 2 and len(cloud.calls(cloud.CREATE)) == 1
    assert len(safe.created) == len(cloud.created) == 1


def test_a_create_that_never_arrived_is_given_up_after_settle(system, cloud):
    cloud.inject(cloud.CREATE, lose_request)
    system.configure_on(cloud, provider={"settle": "1s"}, boot_timeout="20s")
    system.start()
    system.submit()
    until(lambda: system.jobs("done"))
    first, second = cloud.calls(cloud.CREATE)
    assert second.at - first.at >= 1 and len(cloud.created) == 1


def test_a_frozen_leader_is_replaced_and_sends_and_writes_nothing_when_it_thaws(system, cloud):
    system.configure_on(cloud, startup_script=system.gated_script(), top={"lease": "2s"})
    old = system.start()
    new = system.start()
    old.send_signal(signal.SIGSTOP)
    system.submit(3)
    until(lambda: system.jobs("running") == 3)
    told = len(old.output())

    old.send_signal(signal.SIGCONT)
    until(lambda: "standing by" in old.output()[told:])
    system.await_passes()
    assert len(cloud.calls(cloud.CREATE)) == 3 and len(system.machines()) == 3
    assert "machine." not in old.output()[told:] and system.leader() is new


def test_a_leader_whose_epoch_is_over_commits_nothing_and_so_launches_nothing(system, cloud):
    system.configure_on(cloud, idle_grace="1h")
    controller = system.start()
    system.await_passes()
    with system.database.connect(autocommit=False) as election:
        election.execute("UPDATE gpuscale.installation SET epoch = epoch + 1")
        system.submit()
        until(lambda: sessions_waiting_for_a_lock(system))
        assert not cloud.created
    until(lambda: system.jobs("done"))
    assert "another leader has been elected" in controller.output() and len(cloud.created) == 1


def test_an_outage_of_the_database_releases_no_machine_and_queues_no_job_again(processes):
    with Postgres() as server, System(server.create_database(), processes) as system:
        cloud = system.use(Generic(system.folder))
        system.configure_on(cloud, startup_script=system.gated_script(), listener_timeout="4s", lost_after="4s",
                            idle_grace="1h")
        system.start()
        system.submit(5)
        until(lambda: len(system.runs()) == 5)
        system.database.close()
        server.stop()
        system.open_gate()
        throughout(6, lambda: len(cloud.billing()) == 5)  # longer than every time-out
        server.start()

        until(lambda: system.jobs("done") == 5)
        system.await_passes()
        assert sorted(system.runs()) == [1, 2, 3, 4, 5] and len(cloud.billing()) == len(cloud.created) == 5
        assert system.database.value("SELECT max(attempts) FROM gpuscale.jobs") == 1
        assert not system.events("machine.draining")


def test_a_hot_standby_is_refused_with_the_reason(processes):
    with Postgres() as server, System(server.create_database(), processes) as system:
        server.stop()
        (server.folder / "data/standby.signal").touch()
        server.start()
        system.configure_on(system.use(Generic(system.folder)))
        assert "hot standby" in system.cli("run", status=1).stderr


def test_draining_a_pool_does_not_deadlock_with_a_commit(system, cloud):
    system.configure_on(cloud, min=2)
    controller = system.start()
    until(lambda: len(system.machines("ready")) == 2)
    controller.stop()
    touch = "UPDATE gpuscale.machines SET seen_at = now() WHERE name = %s"
    for first, second in itertools.permutations(system.machines()):
        with ThreadPoolExecutor() as operator, system.database.connect(autocommit=False) as commit:
            commit.execute("UPDATE gpuscale.installation SET passed_at = now()")
            commit.execute(touch, [first])
            draining = operator.submit(system.cli, "drain", "gpu")
            until(lambda: sessions_waiting_for_a_lock(system))
            commit.execute(touch, [second])
        assert first in draining.result().stdout
