import os
import subprocess
import sys

from tests.support.processes import alive

LEAKING = """
import subprocess
from tests.conftest import no_process_left

def test_tidy():
    subprocess.run(["true"])

def test_leaking():
    subprocess.run("setsid sleep 600 >/dev/null 2>&1 & echo $! >pid", shell=True)
"""


def test_a_test_that_leaves_a_process_fails_and_the_process_is_ended(tmp_path, pytestconfig):
    (tmp_path / "test_leak.py").write_text(LEAKING)
    env = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(pytestconfig.rootpath),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    argv = [sys.executable, "-m", "pytest", "-q", "test_leak.py"]
    done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "teardown of test_leaking" in done.stdout
    assert "teardown of test_tidy" not in done.stdout
    assert not alive(int((tmp_path / "pid").read_text()))
