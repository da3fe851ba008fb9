import pytest

from harness.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    """Commits wait for the disk, as they do for users."""
    with Postgres(fsync="on", shared_buffers="256MB") as server:
        yield server
