from contextlib import closing

import pytest

from executor.config.settings import Settings
from tests.queue.backends import connect, emptied_database
from tests.queue.cast import FakeHost


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request):
    return request.param


@pytest.fixture
def queue_settings(backend, tmp_path, request):
    """All that a process needs to `connect` to one empty queue."""
    home = tmp_path / "a home"
    if backend == "sqlite":
        return Settings(home=home)
    return Settings(home=home, database=emptied_database(request.getfixturevalue("postgres")))


@pytest.fixture
def queue(queue_settings):
    with closing(connect(queue_settings)) as queue:
        yield queue


@pytest.fixture
def host(queue):
    return FakeHost(queue, "alpha")


@pytest.fixture
def other_host(queue):
    return FakeHost(queue, "beta")


@pytest.fixture
def store(queue):
    """The database behind `queue`, for a test that must make time pass."""
    return queue
