"""How fast a replay is (the aim is 100,000 jobs in 5 s), and how near it comes to a live run (within 10%)."""
import random
import resource
import time

import pytest

from harness.programs import ROOT, run
from harness.waiting import until


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@pytest.mark.parametrize("count", [100_000, 1_000_000])
@pytest.mark.parametrize("policy", ["backlog", "adaptive"])
def test_a_long_replay_shows_its_progress(simulator, policy, count):
    trace = run(ROOT / "scripts/generate-trace", count).stdout.encode()
    before = processor_seconds()
    result = simulator.run(trace, policy=policy)
    took = processor_seconds() - before
    print(f"\n{count:,} jobs under {policy}: {took:.1f} s of processor time")
    assert f"{count} jobs" in result.stdout
    assert took < 2 or "Replaying: " in result.stderr


@pytest.mark.parametrize("policy", ["backlog", "adaptive"])
def test_a_replay_of_a_large_fleet(simulator, policy):
    dice = random.Random(1)
    jobs = [(round(dice.uniform(0, 6_000_000)), round(dice.expovariate(1 / 12_000))) for _ in range(100_000)]
    before = processor_seconds()
    result = simulator.run(jobs, policy=policy)
    print(f"\n100,000 jobs on about 200 machines under {policy}: {processor_seconds() - before:.1f} s")
    assert "100000 jobs" in result.stdout


# (submitted, lasts) in seconds: a burst, jobs that find a warm machine, a lull, and another burst.
JOBS = [(0, 6), (0, 9), (1, 14), (12, 3), (17, 2), (18, 5), (40, 8), (41, 4), (41, 12), (42, 6), (52, 3)]


@pytest.mark.parametrize("policy", ["backlog", "adaptive"])
def test_a_live_run_and_its_replay_agree_on_machine_time(system, local, simulator, policy):
    system.configure_on(local, provider={"boot_delay": "4s"}, policy=policy, idle_grace="5s", listener_timeout="3s",
                        startup_script=system.worker_script(mode=("--exec", 'sleep "$(cat)"')))
    system.start()
    began = time.monotonic()
    for submitted, lasts in JOBS:
        time.sleep(max(began + submitted - time.monotonic(), 0))
        system.database.rows("SELECT gpuscale.submit('gpu', to_jsonb(%s::integer))", lasts)
    until(lambda: system.jobs("done") == len(JOBS) and not system.machines(), timeout=300)

    live = float(system.database.value(
        "SELECT extract(epoch FROM sum(changed_at - requested_at)) FROM gpuscale.machines"))
    replay = simulator.replay(JOBS, "-c", system.path, "--boot", "4s")
    replayed = sum(end - start for start, end in replay.rentals)
    print(f"\n{policy}: {live:.1f} machine seconds live on {len(system.machines('gone'))} machines, "
          f"{replayed:.1f} replayed on {len(replay.rentals)}")
    assert replayed == pytest.approx(live, rel=0.1)
