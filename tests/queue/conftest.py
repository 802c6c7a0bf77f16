from contextlib import closing

import pytest

from executor.config.settings import Settings
from executor.queue import open_queue
from tests.queue.cast import FakeHost


@pytest.fixture
def queue_settings(tmp_path):
    """All that a process needs to reach one empty queue."""
    return Settings(home=tmp_path / "a home")


@pytest.fixture
def queue(queue_settings):
    with closing(open_queue(queue_settings)) as queue:
        yield queue


@pytest.fixture
def host(queue):
    return FakeHost(queue, "alpha")


@pytest.fixture
def other_host(queue):
    return FakeHost(queue, "beta")
