"""The busiest hour of a trace, sped up 30 times, through real controllers and workers, with the leader killed once.

TRACE names a CSV file with the columns submit_s and duration_s. The default is the generated sample."""
import bisect
import collections
import csv
import os
import time

from harness.programs import ROOT
from harness.waiting import until

SPEED = 30


def busiest_hour(path):
    with open(path, newline="") as file:
        jobs = sorted((float(row["submit_s"]), float(row["duration_s"])) for row in csv.DictReader(file))
    spans = ((first, bisect.bisect_left(jobs, (submit + 3600,))) for first, (submit, _) in enumerate(jobs))
    first, end = max(spans, key=lambda span: span[1] - span[0])
    return [((submit - jobs[first][0]) / SPEED, duration / SPEED) for submit, duration in jobs[first:end]]


def test_replay(system, local):
    jobs = busiest_hour(os.environ.get("TRACE", ROOT / "examples/trace.csv"))
    runs = system.folder / "runs"
    job = f'set -- $(tr -d "[],"); echo "$1" >>{runs}; sleep "$2"'
    system.configure_on(local, provider={"boot_delay": f"{120 / SPEED}s"}, max=100, idle_grace=f"{300 / SPEED}s",
                        startup_script=system.worker_script(mode=("--exec", job)))
    leader = system.start()
    system.start()

    began, most = time.monotonic(), 0
    for number, (submit, duration) in enumerate(jobs):
        time.sleep(max(0, began + submit - time.monotonic()))
        system.database.rows("SELECT gpuscale.submit('gpu', %s::jsonb)", f"[{number}, {duration:.3f}]")
        most = max(most, len(system.machines()))
        if number == len(jobs) // 2:
            leader.kill()
    until(lambda: system.jobs("done") == len(jobs) and not system.machines(), timeout=3600)

    assert collections.Counter(runs.read_text().split()) == collections.Counter(map(str, range(len(jobs))))
    assert len(system.events("leader.elected")) == 2 and not local.pids()
    mean, p95 = system.database.rows(
        "SELECT avg(wait), percentile_cont(0.95) WITHIN GROUP (ORDER BY wait) "
        "FROM gpuscale.jobs, date_part('epoch', started_at - submitted_at) wait")[0]
    print(f"\n{len(jobs)} jobs, each run once, in {time.monotonic() - began:.0f} s; "
          f"{len(system.events('machine.launched'))} launches, at most {most} machines, none left; "
          f"waits in the trace's time: mean {mean * SPEED:.0f} s, p95 {p95 * SPEED:.0f} s")
