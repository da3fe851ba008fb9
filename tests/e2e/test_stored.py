"""A database that a release stored opens whole. tests/stored/capture.py makes the files, which are never changed."""
import gzip

import pytest

from harness.postgres import BIN
from harness.programs import ROOT, run
from harness.waiting import until

STORED = sorted(ROOT.glob("tests/stored/schema-*.sql.gz"))


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def stored(request, database):
    with database.connect() as connection:
        connection.execute(gzip.decompress(request.param.read_bytes()).decode())
    return database


def definitions(database):
    dump = run(BIN / "pg_dump", "--schema-only", database.url).stdout
    return [line for line in dump.splitlines() if not line.startswith("\\")]


def test_migrating_gives_the_same_schema_as_starting_afresh(stored, postgres, schema):
    fresh = postgres.create_database()
    for database in stored, fresh:
        database.rows(schema)
    fresh.close()
    assert definitions(stored) == definitions(fresh), "a released migration was edited"


def test_jobs_machines_overrides_events_and_spend_carry_over(stored, system, cloud):
    machines, events = system.machines(), stored.column("SELECT message FROM gpuscale.events ORDER BY id")
    (day, cost), = stored.rows("SELECT min(day), sum(cost) FROM gpuscale.spend")
    system.configure({"cloud": cloud.provider()},
                     [{"name": name, "policy": "adaptive", "listener_timeout": "2s",
                       "targets": [{"provider": "cloud", **cloud.target()}]} for name in ("gpu", "scarce")],
                     retention="3650d")
    system.start()
    until(lambda: system.events("leader.observing"), what="the dump to be taken for a copy")

    assert stored.rows("SELECT j.* FROM generate_series(1, 4) id, gpuscale.job(id) j WHERE id <> 3") == [
        ("done", 1, {"text": "naïve"}, None), ("failed", 1, None, "exited with status 1"), ("cancelled", 0, None, None)]
    assert stored.value("SELECT gpuscale.submit('gpu', '0', key => 'done')") == 1
    assert [machine["name"] for machine in system.pool()["machines"]] == machines != []
    assert system.pool()["paused_at"]
    assert [event["message"] for event in system.json("events")["events"]][:len(events)] == events
    assert sum(row["cost"] for row in system.json("cost", "--from", day)["rows"]) >= 0.99 * cost > 0

    system.cli("adopt")
    system.cli("resume", "gpu")
    until(lambda: system.jobs("done") == 3, what="the job that was running, and the one that waited")
