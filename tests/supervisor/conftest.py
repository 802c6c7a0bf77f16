import subprocess

import psutil
import pytest

from tests.support.host import BIN
from tests.support.waiting import until


@pytest.fixture
def spawn(host):
    """Start a command in the background, with its output piped."""
    started = []

    def start(program, *args):
        argv = [BIN / program, *map(str, args)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(argv, env=host.env, cwd=host.folder, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def courier(host):
    def find():
        status = host.status()
        attempts = {slot["pid"] for slot in status["running"]}
        others = [c for c in psutil.Process(status["pid"]).children() if c.pid not in attempts]
        return len(others) == 1 and others[0]

    return lambda: until(find, what="the courier")
