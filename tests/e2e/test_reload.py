"""A configuration that changes under running machines."""
import pytest

from harness.waiting import until

POOL = {"min": 1, "listeners": False, "startup_script": None}


@pytest.fixture
def controller(system, cloud):
    system.configure_on(cloud, **POOL)
    started = system.start()
    until(lambda: system.machines("ready"))
    return started


def test_a_reload_takes_effect_and_a_bad_file_leaves_the_old_one_in_force(system, cloud, controller):
    system.configure_on(cloud, **{**POOL, "min": 2})
    assert system.reload(controller)
    until(lambda: len(system.machines("ready")) == 2)

    system.path.write_text(system.path.read_text().replace("min =", "mim ="))
    assert not system.reload(controller)
    assert "did you mean min" in until(lambda: system.events("config.refused"))[0]
    system.configure_on(cloud, top={"cluster": "other"})
    assert not system.reload(controller)
    system.await_passes(5)
    assert len(cloud.billing()) == len(cloud.created) == 2


def test_a_pool_that_leaves_the_configuration_drains(system, cloud, controller):
    system.configure_on(cloud, name="other")
    assert system.reload(controller)
    until(lambda: not cloud.billing())
    assert "has left the configuration" in system.events("machine.draining")[0]


def test_dropping_a_provider_with_machines_is_refused_on_reload_and_alerted_at_start(system, cloud, local, controller):
    system.configure({"here": local.provider()}, [{"max": 1, "min": 1, "targets": [{"provider": "here"}]}])
    assert not system.reload(controller)
    assert "would strand" in controller.output()

    controller.stop()
    system.start()
    assert "no provider cloud" in until(lambda: system.events("machine.stranded"))[0]
    assert system.pool()["actual"] == 1 and len(cloud.billing()) == 1 and not local.billing()


def test_a_provider_that_was_renamed_keeps_its_machines(system, cloud, controller):
    controller.stop()
    system.configure({"renamed": cloud.provider()},
                     [{**POOL, "min": 0, "targets": [{"provider": "renamed", **cloud.target()}]}])
    system.start()
    until(lambda: not cloud.billing() and not system.machines())
    assert not system.events("machine.duplicated")


def test_two_providers_that_see_the_same_machines_do_not_take_them_for_duplicates(system, cloud, controller):
    system.configure({"cloud": cloud.provider(), "again": cloud.provider()},
                     [{**POOL, "targets": [{"provider": "cloud", **cloud.target()}]}])
    assert system.reload(controller)
    listings = len(cloud.calls(cloud.LIST))
    until(lambda: len(cloud.calls(cloud.LIST)) > listings + 4)
    assert system.machines() == cloud.billing() == [cloud.created[0].name]
