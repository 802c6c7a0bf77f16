import subprocess

import psutil
import pytest

from tests.support.host import BIN
from tests.support.processes import alive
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
        pid = host.status()["courier_pid"]
        return pid and alive(pid) and psutil.Process(pid)

    return lambda: until(find, what="the courier")


@pytest.fixture
def inject(host):
    """Have each command that the host starts from now on run some Python before its own."""

    def write(code):
        folder = host.folder / "injected"
        folder.mkdir(exist_ok=True)
        (folder / "sitecustomize.py").write_text(code)
        host.env["PYTHONPATH"] = str(folder)

    return write
