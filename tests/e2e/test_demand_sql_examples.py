"""The queries in examples/demand, over tables with just the columns that they read."""
import pytest

from harness.demand_driver import DemandDriver
from harness.programs import ROOT

PAST, FUTURE = "now() - interval '1 minute'", "now() + interval '1 hour'"

# Each has three jobs that could start now and one that runs, among others that must not count.
TABLES = {
    "procrastinate": f"""
        CREATE TABLE procrastinate_jobs (queue_name, status, scheduled_at, lock) AS VALUES
            ('gpu', 'todo', NULL, NULL), ('gpu', 'todo', {PAST}, NULL), ('gpu', 'todo', {FUTURE}, NULL),
            ('gpu', 'todo', NULL, 'a'), ('gpu', 'todo', NULL, 'a'), ('gpu', 'doing', NULL, 'b'),
            ('gpu', 'todo', NULL, 'b'), ('gpu', 'failed', NULL, NULL), ('cpu', 'todo', NULL, NULL)""",
    "pg-boss": f"""
        CREATE SCHEMA pgboss;
        CREATE TABLE pgboss.job (name, state, start_after, blocked) AS VALUES
            ('gpu', 'created', {PAST}, false), ('gpu', 'created', {PAST}, false), ('gpu', 'retry', {PAST}, false),
            ('gpu', 'active', {PAST}, false), ('gpu', 'retry', {FUTURE}, false), ('gpu', 'created', {PAST}, true),
            ('gpu', 'completed', {PAST}, false), ('cpu', 'created', {PAST}, false)""",
    "graphile-worker": f"""
        CREATE SCHEMA graphile_worker;
        CREATE TABLE graphile_worker.jobs (task_identifier, queue_name, run_at, locked_at, attempts, max_attempts) AS
        VALUES ('gpu', NULL, {PAST}, NULL, 0, 2), ('gpu', NULL, {PAST}, NULL, 1, 2), ('gpu', NULL, {PAST}, NULL, 2, 2),
            ('gpu', 'a', {PAST}, NULL, 0, 2), ('gpu', 'a', {PAST}, NULL, 0, 2), ('gpu', 'b', {PAST}, now(), 2, 2),
            ('gpu', 'b', {PAST}, NULL, 0, 2), ('gpu', NULL, {FUTURE}, NULL, 0, 2), ('cpu', NULL, {PAST}, NULL, 0, 2)""",
    "river": f"""
        CREATE TABLE river_queue (name, paused_at) AS VALUES ('gpu', NULL), ('cpu', now());
        CREATE TABLE river_job (queue, state, scheduled_at) AS VALUES
            ('gpu', 'available', {PAST}), ('gpu', 'scheduled', {PAST}), ('gpu', 'retryable', {PAST}),
            ('gpu', 'running', {PAST}), ('gpu', 'scheduled', {FUTURE}), ('gpu', 'pending', {PAST}),
            ('cpu', 'available', {PAST})""",
    "oban": f"""
        CREATE TABLE oban_jobs (queue, state, scheduled_at) AS SELECT queue, state, due AT TIME ZONE 'UTC' FROM (VALUES
            ('gpu', 'available', {PAST}), ('gpu', 'scheduled', {PAST}), ('gpu', 'retryable', {PAST}),
            ('gpu', 'executing', {PAST}), ('gpu', 'scheduled', {FUTURE}), ('gpu', 'completed', {PAST}),
            ('cpu', 'available', {PAST})) jobs (queue, state, due)""",
}


def example(processes, database, name):
    database.rows(TABLES[name])
    return DemandDriver(processes, {"type": "sql", "query": f"file:{ROOT}/examples/demand/{name}.sql"},
                        database=database.url, env={"PGTZ": "Asia/Tokyo"})


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/demand/*.sql")))
def test_an_example_counts_what_could_run_now(processes, database, name):
    assert example(processes, database, name).counts() == (3, 1)


def test_a_long_backlog_is_capped_and_a_paused_one_does_not_wait(processes, database):
    driver = example(processes, database, "river")
    database.rows("INSERT INTO river_job SELECT 'gpu', 'available', now() FROM generate_series(1, 20000)")
    found = driver.read()
    assert (found["waiting"] + found["running"], found["capped"]) == (10000, True)
    database.rows("UPDATE river_queue SET paused_at = now()")
    assert driver.counts() == (0, 1)
