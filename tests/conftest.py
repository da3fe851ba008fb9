"""Fixtures for every suite. Importing this file seals the environment, so that nothing leaves this machine."""
import pytest

from harness import programs
from harness.postgres import Postgres
from harness.workers import Workers

programs.seal_environment()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def database(postgres):
    """An empty database, owned by a role that is no superuser."""
    created = postgres.create_database()
    yield created
    created.close()


@pytest.fixture
def processes(tmp_path):
    with programs.Processes(tmp_path) as started:
        yield started


@pytest.fixture
def queue(database):
    """A database with the schema, and no controller."""
    store = programs.ROOT / "controller/store"
    database.rows("CREATE SCHEMA gpuscale")
    for path in [*sorted(store.glob("migrations/*.sql")), store / "grants.sql"]:
        database.rows(path.read_text())
    return database


@pytest.fixture
def workers(queue, processes):
    """Starts workers on `queue`, and plays their client and controller."""
    return Workers(queue, processes)
