import pytest

from executor.intake.poll import poll as poll_once
from tests.support.trackers import site_on


@pytest.fixture(params=["github", "gitea"])
def site(request, tmp_path):
    with site_on(request.param, tmp_path / "site") as site:
        yield site


@pytest.fixture
def poll(host, site):
    """Polls in this process, and gives all the jobs."""
    host.configure(site.tables())

    def poll(problems=False):
        with host.queue() as queue:
            found = poll_once(host.settings, "app", queue, "a host")
            assert bool(found) == problems, found
            return queue.jobs()

    return poll
