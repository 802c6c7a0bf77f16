"""A worker's own port, whose connections a handler answers from within the gateway."""

import socket
import sys
from pathlib import Path

import pytest

from executor.gateway.handle import Gateway
from executor.gateway.rules import Rules
from executor.gateway.service import Service
from executor.process.child import Command
from executor.process.clock import NEVER
from executor.process.fork import call_in_child
from executor.process.messages import Message
from executor.process.scope import Scope
from executor.sandbox.bwrap import Sandbox
from executor.sandbox.child import INIT_SCRIPT, ConfinedChild
from tests.support.programs import require


class Heard(Message):
    text: str


@pytest.mark.parametrize("rules", [Rules(), None], ids=["own network", "the host's"])
def test_a_handler_reaches_the_outside_and_all_that_it_tells_is_delivered(rules):
    require("bwrap")
    upstream = socket.create_server(("127.0.0.1", 0))
    address = upstream.getsockname()

    def handle(connection, outside):
        with outside.connect(*address) as server:
            server.sendall(said := connection.recv(100))
        connection.sendall(b"answered\n")
        connection.recv(1)  # Returns only when the program has ended.
        outside.tell(Heard(text=said.decode()))

    def run():
        scope, told, output = Scope(NEVER, 1), [], bytearray()
        service = Service(handle, Heard, lambda message: told.append(message.text))
        gateway = Gateway(scope, rules, service, told.append)
        script = f"exec 3<>/dev/tcp/127.0.0.1/{service.port}; printf hello >&3; head -n1 <&3"
        command = Command(argv=["bash", "-c", script], cwd=Path("/"), env={"PATH": "/usr/bin:/bin"})
        visible = [Path(sys.base_prefix), INIT_SCRIPT]
        sandbox = Sandbox(visible=visible, own_network=rules is not None)
        with ConfinedChild(scope, command, sandbox, {}, output.extend, None, gateway) as child:
            child.wait()
            gateway.close()
            scope.kill_descendants()
        return bytes(output), told, gateway.failure

    with upstream:
        assert call_in_child(run) == (b"answered\n", ["hello"], None)
        with upstream.accept()[0] as connection:
            assert connection.recv(100) == b"hello"
