import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from executor.config.home import Home


class Commands:
    """The installed commands, on a home of their own that no supervisor serves."""

    def __init__(self, folder):
        self.folder = folder
        self.home = Home(folder / "the home")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("EXECUTOR_")}
        private = ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME")
        self.env = inherited | dict.fromkeys(private, str(folder / "user"))
        self.env["EXECUTOR_HOME"] = str(self.home.path)

    def start(self, *arguments, program="executor-ctl", **streams):
        argv = [Path(sys.executable).parent / program, *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        return subprocess.Popen(argv, env=self.env, cwd=self.folder, **pipes)

    def run(self, *arguments, code=0, stdin=b"", program="executor-ctl"):
        with self.start(*arguments, program=program) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=100)
            finally:
                process.kill()
        assert (process.returncode, b"Traceback" in stderr) == (code, False), stderr.decode()
        return subprocess.CompletedProcess(arguments, code, stdout, stderr.decode())

    def json(self, *arguments, code=0):
        return json.loads(self.run(*arguments, "--json", code=code).stdout)

    def submit(self, *arguments):
        return int(self.run("submit", *arguments).stdout)


@pytest.fixture
def commands(tmp_path):
    return Commands(tmp_path)
