from contextlib import closing

import pytest

from executor.config.settings import Settings
from executor.queue.store.opening import open_store
from tests.queue.backends import connect, emptied_database, emptied_server
from tests.queue.cast import FakeHost


@pytest.fixture(params=["sqlite", "postgresql", "http"])
def backend(request):
    return request.param


@pytest.fixture
def served(tmp_path_factory):
    return emptied_server(tmp_path_factory.getbasetemp() / "queue-server")


@pytest.fixture
def queue_settings(backend, tmp_path, request):
    """All that a process needs to `connect` to one empty queue."""
    home = tmp_path / "a home"
    if backend == "sqlite":
        return Settings(home=home)
    if backend == "http":
        server, tokens = request.getfixturevalue("served")
        return Settings(home=home, queue=server.url, token=tokens)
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
def store(backend, queue_settings, request):
    """The database behind `queue`, for a test that must make time pass."""
    settings = (
        request.getfixturevalue("served")[0].settings if backend == "http" else queue_settings
    )
    with closing(open_store(settings)) as store:
        yield store
