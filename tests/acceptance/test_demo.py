import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_demo_shows_a_push_a_withheld_branch_and_a_sweep():
    done = subprocess.run([ROOT / "scripts/demo"], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "Branches in the repository: main tidy\n" in done.stdout
    assert "ended 1 leftover process" in done.stdout
    assert " exec --repo " in done.stdout.splitlines()[-1]
