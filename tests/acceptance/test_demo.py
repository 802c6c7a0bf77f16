import os
import subprocess
from pathlib import Path

from tests.support.programs import require, unavailable

ROOT = Path(__file__).parents[2]
CONDA_PYTHON = ROOT / ".tools/conda-python/bin/python"


def assert_the_demo_passes(**variables):
    """Returns the command that the demo suggests at its end."""
    environment = {**os.environ, **variables}
    done = subprocess.run([ROOT / "scripts/demo"], capture_output=True, text=True, env=environment)

    assert done.returncode == 0, done.stderr
    assert "Branches in the repository: main tidy\n" in done.stdout
    assert "ended 1 leftover process" in done.stdout
    return done.stdout.splitlines()[-1]


def test_the_demo_shows_a_push_a_withheld_branch_and_a_sweep():
    assert " exec --repo " in assert_the_demo_passes()


def test_the_demo_and_a_sandboxed_job_pass_on_conda_forges_python(tmp_path, host):
    if not CONDA_PYTHON.exists():
        unavailable("conda-forge's Python in .tools, which scripts/install-conda-python installs")
    venv = tmp_path / "venv"

    suggested = assert_the_demo_passes(PYTHON=str(CONDA_PYTHON), PYTHON_VENV=str(venv))

    assert suggested.startswith(f"{venv}/bin/executor ")
    assert (venv / "bin/python").resolve() == CONDA_PYTHON.resolve()

    require("bwrap")
    host.configure(sandbox="all")
    host.run(venv / "bin/executor", "exec", "--", "sh", "-c", "test $PPID = 1")
