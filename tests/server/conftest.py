from contextlib import ExitStack, closing

import pytest
import requests

from executor.config.settings import Settings
from executor.model.exchange import Host, Request
from executor.queue import open_queue
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Shared within a module, so each test keeps to jobs with a label of its own."""
    config = '[repos.app]\nurl = "https://example.invalid/app.git"\nagent = "codex"\n'
    with Server(tmp_path_factory.mktemp("server"), config=config) as server:
        yield server


@pytest.fixture
def connect(tmp_path):
    with ExitStack() as stack:

        def connect(url, token, **settings):
            settings = Settings(home=tmp_path / "client", queue=url, token=token, **settings)
            return stack.enter_context(closing(open_queue(settings)))

        yield connect


def ask(server, method, path, token=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, server.url + path, headers=headers, timeout=60, **options)


def smoke(server, label):
    job = {"type": "smoke", "requires": [label]}
    return ask(server, "POST", "/v1/jobs", server.token("submit"), json=job).json()["id"]


def request(host_id, label, **fields):
    offers = frozenset({f"label:{label}", "type:*", "submitter:*"})
    host = Host(id=host_id, name=host_id, boot_id="boot", offers=offers, slots=1)
    return Request(**{"host": host, "lease_seconds": 300, "retry_delay": 0, **fields})
