from contextlib import ExitStack, closing

import pytest

from tests.fleet.wire import Wire
from tests.support.nginx import Nginx
from tests.support.server import Server


class Fleet:
    """A server, and machines that each reach it through a wire of their own."""

    def __init__(self, server, make_host, stack):
        self.server, self._make_host, self._stack = server, make_host, stack
        self.tables, self._port = "", server.port

    def behind_nginx(self, directives=""):
        """Puts nginx before the server, for the machines that are made from now on."""
        nginx = Nginx(self.server.folder / "nginx", self.server.url, directives)
        self._port = self._stack.enter_context(nginx).port
        return nginx

    def machine(self, name, role="host", **settings):
        host = self._make_host()
        host.wire = self._stack.enter_context(closing(Wire(self._port)))
        self._stack.callback(host.close)  # While it can still report.
        reach = {"queue": host.wire.url, "token": self.server.token(role, name), "name": name}
        usual = {"heartbeat": 0.2, "trusted_submitters": ["desk"]}
        host.configure(self.tables, **{**usual, **reach, **settings})
        return host

    def desk(self):
        return self.machine("desk", "submit")


@pytest.fixture
def fleet(tmp_path, make_host):
    with Server(tmp_path / "server") as server, ExitStack() as stack:
        yield Fleet(server, make_host, stack)
