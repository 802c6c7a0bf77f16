"""A job's `env` can name a mirror, which must not become a way into the host that runs it."""

import socket
import sys

import pytest

from tests.sandbox.test_walls import command, got, probing
from tests.support.programs import require

CONNECT = "import socket; socket.create_connection(('127.0.0.1', {}))"


@pytest.mark.parametrize("trusted", [["desk"], []], ids=["trusted", "not trusted"])
def test_only_a_trusted_tokens_mirror_may_be_on_the_hosts_loopback(fleet, trusted):
    require("bwrap")
    desk, host = fleet.desk(), fleet.machine("one", sandbox="all", trusted_submitters=trusted)
    with socket.create_server(("127.0.0.1", 0)) as mirror:
        port = mirror.getsockname()[1]
        probe = probing({"direct": command(sys.executable, "-ISc", CONNECT.format(port))})
        job = desk.submit(probe, env={"PIP_INDEX_URL": f"http://127.0.0.1:{port}/simple"})
        host.once()
    assert desk.show(job)["state"] == "succeeded"
    assert got(host.log(job)) == ({"direct"} if trusted else set())
