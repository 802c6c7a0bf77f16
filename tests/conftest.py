import itertools

import pytest

from executor.process.tree import become_subreaper
from tests.support.claude_jobs import ClaudeJobs
from tests.support.host import Host
from tests.support.model_server import ModelServer
from tests.support.processes import end_leftovers
from tests.support.programs import unavailable
from tests.support.remote import Remote


@pytest.fixture(autouse=True)
def no_process_left():
    become_subreaper()
    yield
    leftovers = end_leftovers()
    assert not leftovers, f"the test left processes behind: {leftovers}"


@pytest.fixture
def make_host(tmp_path, no_process_left):
    hosts = []

    def make():
        hosts.append(Host(tmp_path / f"host{len(hosts)}"))
        return hosts[-1]

    yield make
    for host in hosts:
        host.close()


@pytest.fixture
def host(make_host):
    return make_host()


@pytest.fixture
def make_remote(tmp_path):
    numbers = itertools.count()
    return lambda files=None: Remote(tmp_path / f"repo{next(numbers)}", files)


@pytest.fixture
def remote(make_remote):
    return make_remote()


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def claude(model, host, remote):
    return ClaudeJobs(host, model, remote)


@pytest.fixture
def postgres():
    """The test process's server, running even if the last test left it down."""
    try:
        from tests.support.postgres import find_programs, shared_server
    except ImportError:
        unavailable("psycopg")
    if not find_programs():
        unavailable("PostgreSQL")
    shared_server().start()
    return shared_server()


@pytest.fixture
def make_gitea(tmp_path):
    """Makes repositories on the test process's server."""
    from tests.support.gitea import GiteaRepo, shared_server

    numbers = itertools.count()
    return lambda files=None, **options: GiteaRepo(
        shared_server(), tmp_path / f"gitea{next(numbers)}", files, **options
    )


@pytest.fixture
def gitea(make_gitea):
    return make_gitea()
