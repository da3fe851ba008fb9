"""Servers that are slow to start, and so serve every test that one process runs."""
import pytest

from harness.moto import Moto
from harness.programs import Processes
from harness.rabbitmq import RabbitMQ


@pytest.fixture(scope="session")
def rabbitmq():
    with RabbitMQ() as server:
        yield server


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("moto")) as processes:
        yield Moto(processes)
