import os

import pytest

import executor
from tests.support.server import Server


@pytest.fixture(autouse=True)
def no_settings_from_the_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("EXECUTOR_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "server") as server:
        yield server


@pytest.fixture(params=["sqlite", "http"])
def desk(request, host, make_host, remote):
    """The client's machine: `host` itself, or one that shares only a server with it."""
    repos = f'[repos.shop]\nurl = "{remote.url}"\n'
    if request.param == "sqlite":
        host.configure(repos)
        yield host
        return
    server, desk = request.getfixturevalue("server"), make_host()
    host.configure(
        repos,
        queue=server.url,
        token=server.token("host"),
        heartbeat=0.2,
        trusted_submitters=["desk"],
    )
    desk.configure(repos, queue=server.url, token=server.token("submit", "desk"))
    yield desk
    host.close()  # While it can still report.


@pytest.fixture
def client(desk, capfd):
    with executor.connect(config=desk.config, home=desk.home.path) as client:
        yield client
    assert capfd.readouterr() == ("", "")
