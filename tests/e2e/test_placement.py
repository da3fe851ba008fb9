"""Where the daemon gets machines when quotas and capacity are short, on the stand-ins of the real clouds."""
import math
import threading

from clouds.aws import Ec2
from clouds.aws_catalog import G_QUOTA
from clouds.base import on
from clouds.gcp import Gcp
from clouds.paperspace import Paperspace
from harness.waiting import until


def configure_targets(system, cloud, *targets, **pool):
    system.configure({"cloud": cloud.provider(billing_period="0")},
                     [{"targets": [{"provider": "cloud", **cloud.target(**each)} for each in targets], **pool}])


def fleet(system, column, *states):
    """One column of the machines in these states, sorted."""
    return system.database.column(f"SELECT {column} FROM gpuscale.machines WHERE state = ANY (%s) ORDER BY 1",
                                  list(states))


def test_a_pool_spills_over_three_clouds_runs_jobs_on_each_and_leaves_nothing(system):
    clouds = ec2, gcp, paperspace = [system.use(kind(system.folder)) for kind in (Ec2, Gcp, Paperspace)]
    ec2.quotas[G_QUOTA] = 4
    ec2.templates["gpu"]["keeps_volume"] = True
    gcp.quotas["us-central1/NVIDIA_L4_GPUS"] = 1
    gcp.sell_out(place="us-central1-a")
    system.configure(
        {"east": ec2.provider(), "google": gcp.provider(), "ps": paperspace.provider(billing_period="0")},
        [{"startup_script": system.gated_script(), "targets": [
            {"provider": "east", **ec2.target(launch_template="gpu")},
            {"provider": "google", **gcp.target(zones=["us-central1-a", "us-central1-b"])},
            {"provider": "ps", **paperspace.target()}]}])
    system.start()
    system.submit(3)

    until(lambda: system.jobs("running") == len(system.machines("ready")) == 3)
    assert [len(cloud.billing()) for cloud in clouds] == [1, 1, 1]
    assert gcp.machine(*gcp.billing()).zone == "us-central1-b"
    assert len(ec2.calls(ec2.CREATE)) == 1 and "us-central1-a" in system.events("launch.refused")[0]

    system.open_gate()
    system.await_zero(*clouds)
    until(lambda: not any(cloud.leftovers() for cloud in clouds))
    assert system.jobs("done") == 3 and sorted(system.runs()) == [1, 2, 3]


@on(Ec2)
def test_what_others_leave_of_a_quota_is_launched_and_the_rest_is_explained(system, cloud):
    cloud.quotas[G_QUOTA] = 32
    cloud.use_quota("g4dn.2xlarge", 2)
    system.configure_on(cloud, target={"machine_type": "g5.2xlarge"}, startup_script=None)
    system.start()
    system.submit(5)

    until(lambda: len(system.machines("booting")) == 2)
    readings = len(cloud.calls(cloud.USAGE))
    until(lambda: len(cloud.calls(cloud.USAGE)) >= readings + 2)
    assert f"{G_QUOTA} of cloud has 32 of 32 vCPUs in use, and a machine takes 8: for 3 more, ask for 56 vCPUs" \
        in system.blocked("quota")
    assert len(cloud.calls(cloud.CREATE)) == 2 and system.pool()["desired"] == 5


@on(Gcp)
def test_a_quota_that_is_cut_ends_no_machine_and_sends_the_rest_to_another_region(system, cloud):
    system.configure_on(cloud, target={"zones": ["us-central1-a", "us-east1-b"]}, startup_script=None,
                        provider={"refresh": "200ms"})
    system.start()
    system.submit(3)
    until(lambda: len(system.machines("booting")) == len(cloud.billing()) == 3)

    cloud.quotas["us-central1/NVIDIA_L4_GPUS"] = 2
    system.submit(2)

    until(lambda: fleet(system, "place", "booting") == ["us-central1-a"] * 3 + ["us-east1-b"] * 2)
    changes = until(lambda: system.events("quota.changed"))
    assert "us-central1/NVIDIA_L4_GPUS of cloud fell from 10000 to 2" in changes[0]
    system.await_passes()
    assert len(cloud.billing()) == 5 and not cloud.calls(cloud.DESTROY)


@on(Ec2)
def test_a_new_account_is_told_what_to_ask_for_and_launches_once_it_is_granted(system, cloud):
    del cloud.quotas[G_QUOTA]
    configure_targets(system, cloud, {"machine_type": "g4dn.xlarge"}, {"machine_type": "g4dn.4xlarge"})
    system.start()
    system.submit(2)

    reason = until(lambda: system.blocked("quota"))
    assert f"ask for 8 vCPUs at https://us-east-1.console.aws.amazon.com/servicequotas/home/services/ec2/quotas/" \
           f"{G_QUOTA}" in reason
    assert not cloud.calls(cloud.CREATE)

    cloud.quotas[G_QUOTA] = 8
    until(lambda: system.jobs("done") == 2)
    assert "rose from 0 to 8 vCPUs" in system.events("quota.changed")[0]


@on(Ec2)
def test_each_slow_refusal_leads_straight_to_the_next_target(system, cloud):
    answers = threading.Semaphore(0)
    for machine_type in "g5.xlarge", "g6.xlarge":
        cloud.sell_out(machine_type)
    cloud.inject(cloud.CREATE, lambda act: answers.acquire(timeout=60) and act(), times=2)
    configure_targets(system, cloud, *({"machine_type": each} for each in ("g5.xlarge", "g6.xlarge", "g4dn.xlarge")))
    system.start()
    system.submit()

    for asked in 1, 2:
        until(lambda: len(cloud.calls(cloud.CREATE)) == asked)
        system.await_passes()
        assert len(system.machines()) == len(system.machines("requested")) == 1
        answers.release()

    until(lambda: system.jobs("done"))
    assert [call.fields["InstanceType"] for call in cloud.calls(cloud.CREATE)] == [
        "g5.xlarge", "g6.xlarge", "g4dn.xlarge"]
    assert len(system.events("launch.refused")) == 2 and len(system.events("machine.launched")) == 1


@on(Ec2)
def test_on_demand_makes_up_for_scarce_spot_and_is_the_first_to_go(system, cloud):
    def sell_the_last(act):
        with cloud.lock:
            reply = act()
            cloud.sell_out(spot=True)
        return reply

    cloud.inject(cloud.CREATE, sell_the_last, times=math.inf)
    configure_targets(system, cloud, {"spot": True, "price": 0.4}, {"price": 1}, min=1,
                      startup_script=system.gated_script())
    system.start()
    system.submit(4)
    until(lambda: system.jobs("running") == 4)
    until(lambda: fleet(system, "spot", "ready") == [False, False, False, True])

    cloud.sold_out.clear()
    system.await_passes()
    assert not system.events("machine.draining")

    system.open_gate()
    until(lambda: len(system.machines()) == 1)
    assert fleet(system, "spot", "ready") == [True] and sorted(system.runs()) == [1, 2, 3, 4]


@on(Paperspace)
def test_a_machine_that_stays_off_is_deleted_at_its_deadline_and_the_next_target_is_tried(system, cloud):
    cloud.stays_off = "No GPU could be assigned."
    targets = {"machine_type": "A4000"}, {"machine_type": "P4000"}
    configure_targets(system, cloud, *targets, startup_script="true", boot_timeout="3s")
    system.start()
    system.submit()
    until(lambda: any("No GPU" in (each["trouble"] or "") for each in system.pool()["machines"]))
    cloud.stays_off = None

    until(lambda: len(cloud.machines) >= 2)
    first, second, *_ = cloud.machines.values()
    until(lambda: first.deleted and first.script.deleted)
    assert second.machine_type == "P4000"
    assert "not ready after 3s (off: No GPU could be assigned.)" in system.events("boot.failed")[0]
