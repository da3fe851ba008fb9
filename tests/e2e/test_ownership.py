"""Whose machines are whose: marks, duplicates, copies of the database, and `adopt`."""
import pytest

from harness.postgres import BIN
from harness.programs import run
from harness.system import System
from harness.waiting import until


def mark(installation, cluster="test"):
    return {"gpuscale-cluster": cluster, "gpuscale-installation": installation, "gpuscale-pool": "gpu"}


def test_a_marked_machine_with_no_record_is_adopted_and_then_treated_like_any_other(system, cloud):
    system.configure_on(cloud, listeners=False)
    system.start()
    cloud.add_existing("gpu-late", running=True, labels=mark(system.status()["installation"]))
    until(lambda: system.events("machine.released"))
    assert "gpu-late" in system.events("machine.adopted")[0] and not cloud.billing()


def test_only_our_own_machines_are_touched_until_adopt_says_otherwise(system, cloud):
    cloud.add_existing("unmarked", running=True)
    cloud.add_existing("neighbour", running=True, labels=mark("0123456789ab", cluster="other"))
    cloud.add_existing("orphan", running=True, labels=mark("0123456789ab"))
    system.configure_on(cloud, listeners=False, idle_grace="0")
    system.start()
    assert "orphan" in until(lambda: system.events("machine.foreign"))[0]
    system.await_passes(5)
    assert len(cloud.billing()) == 3 and not system.machines()
    assert "machine.foreign" in system.cli("status").stdout and "machine.foreign" in system.cli("plan").stdout

    assert system.json("adopt")["adopted"] == "0123456789ab"
    until(lambda: cloud.billing() == ["neighbour", "unmarked"])
    until(lambda: system.events("machine.foreign", "ended"))
    assert system.cli("adopt").stdout == "There is nothing to adopt.\n"


def test_a_duplicate_is_removed_once_no_job_can_be_on_it(system, cloud):
    system.configure_on(cloud, startup_script=system.gated_script(), idle_grace="1h")
    system.start()
    system.submit()
    until(system.runs)
    original, = cloud.created
    cloud.add_existing(original.name, running=True, labels=original.labels)
    until(lambda: system.events("machine.duplicated"))
    system.await_passes()
    assert len(cloud.billing()) == 2

    system.open_gate()
    until(lambda: list(cloud.machines) == [original.id])
    system.submit()
    until(lambda: system.jobs("done") == 2)
    assert len(cloud.created) == 1


@pytest.fixture
def staging(system, cloud, postgres):
    """A restored dump of a production database that has two machines, with a file that wants none."""
    system.configure_on(cloud, min=2, listeners=False, startup_script=None)
    production = system.start()
    until(lambda: len(system.machines("ready")) == 2)
    production.stop()
    with System(postgres.create_database(), system.processes) as copy:
        run(BIN / "psql", "-v", "ON_ERROR_STOP=1", copy.database.url,
            input=run(BIN / "pg_dump", system.database.url).stdout)
        copy.path = system.folder / "staging.conf"
        copy.configure_on(cloud, listeners=False, startup_script=None, idle_grace="0")
        copy.start()
        assert "copy" in until(lambda: copy.events("leader.observing"))[0]
        yield copy
        copy.database.close()


def test_a_controller_on_a_restored_dump_only_observes_until_the_dump_is_adopted(staging, cloud):
    staging.await_passes(5)
    assert len(cloud.billing()) == 2 and not cloud.calls(cloud.DESTROY)
    assert "gpuscale adopt" in staging.blocked("observing")
    assert staging.json("plan")["pools"][0]["actions"] == []

    assert staging.json("adopt")["adopted"] == "database"
    until(lambda: not cloud.billing())


def test_a_copy_that_starts_afresh_has_machines_of_its_own(staging, cloud):
    production = cloud.billing()
    staging.cli("adopt", "--fresh")
    staging.submit()
    name, = until(lambda: staging.machines("ready"))
    assert cloud.billing() == sorted([*production, name]) and not cloud.calls(cloud.DESTROY)
    assert "no copy" in staging.cli("adopt", "--fresh", status=1).stderr


def test_a_controller_with_another_clusters_name_only_observes(system, cloud):
    system.configure_on(cloud, min=1, listeners=False)
    first = system.start()
    until(lambda: system.machines("ready"))
    first.stop()
    system.configure_on(cloud, listeners=False, top={"cluster": "renamed"})
    system.start()
    assert "cluster test" in until(lambda: system.blocked("observing"))
    assert "release them" in system.cli("adopt", status=1).stderr
    system.await_passes(5)
    assert system.machines("ready") == cloud.billing() != []
