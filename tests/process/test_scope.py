"""A scope takes over its process's signals and children, so each test has a fork of its own."""

import os
import select
import signal
from pathlib import Path

from executor.model.errors import AttemptError, ErrorKind
from executor.process.child import Child, Command
from executor.process.clock import NEVER
from executor.process.fork import call_in_child
from executor.process.scope import Scope


class LateReason:
    """Has something to say only from its second poll on."""

    def __init__(self, scope):
        self.scope = scope
        self.fd, self.other_end = os.pipe()

    def descriptors(self):
        return [(self.fd, select.POLLIN)]

    def due(self):
        return NEVER

    def attend(self, ready):
        if self.fd in ready:
            self.scope.stop(AttemptError(ErrorKind.CANCELLED))
        os.write(self.other_end, b"!")


def test_a_reason_that_just_misses_the_poll_still_explains_its_sigterm():
    def stop():
        scope = Scope(NEVER, 1)
        scope.watchers.append(LateReason(scope))
        os.kill(os.getpid(), signal.SIGTERM)
        scope.wait()
        return scope.reason.kind.value

    assert call_in_child(stop) == "cancelled"


def test_piped_input_deadlocks_nothing_whether_echoed_or_unread():
    def feed(*argv):
        output = bytearray()
        command = Command(argv=argv, cwd=Path("/"), env={"PATH": os.defpath})
        with Child(Scope(NEVER, 1), command, output.extend) as child:
            child.send(bytes(2**22))
            child.close_stdin()
            child.wait()
        return child.exit_code, len(output)

    assert call_in_child(lambda: feed("cat")) == (0, 2**22)
    assert call_in_child(lambda: feed("head", "-c1000000", "/dev/zero")) == (0, 1000000)
