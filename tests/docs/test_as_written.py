"""What the manual says to type, and what it says of the code, is so."""

import re
import subprocess
from pathlib import Path

import pytest
from docutils.core import publish_doctree

from executor.model.errors import ErrorKind, Next
from executor.model.job import Job
from executor.model.lifecycle import MAX_HAND_BACKS, AttemptCounts, decide
from executor.model.outcome import Classification, Outcome
from executor.model.records import replace
from tests.support.programs import require
from tests.support.remote import PERSON, git

ROOT = Path(__file__).parents[2]
TESTED_ELSEWHERE = ("scripts/test", "scripts/demo", "pipx install .")


def blocks(page):
    tree = publish_doctree((ROOT / page).read_text())
    return list(tree.findall(lambda node: node.tagname == "literal_block"))


def commands(page):
    """Returns the lines of a page's shell blocks. A `console` block needs an agent and a forge."""
    scripts = [block.astext() for block in blocks(page) if "sh" in block["classes"]]
    lines = [line for script in scripts for line in script.splitlines()]
    return [line for line in lines if line.partition("#")[0].strip() not in TESTED_ELSEWHERE]


@pytest.mark.parametrize(
    ("page", "branches"),
    [
        ("README.rst", {"notes": "NOTES.md"}),
        ("docs/tutorials/quickstart.rst", {"notes": "NOTES.md", "todo": "TODO.md"}),
    ],
)
def test_the_commands_of_a_page_work_as_written(host, page, branches):
    tools = host.folder / "tools"
    tools.mkdir()
    for program in ("git", "bwrap", "make", "sh", "touch"):
        (tools / program).symlink_to(require(program))
    (project := host.user_home / "my-project").mkdir()
    (project / "Makefile").write_text("test:\n\ttouch $$HOME/checked-$$EXECUTOR_BRANCH\n")
    git(project, "init", "-b", "main")
    git(project, "add", ".")
    git(project, "commit", "-m", "Start")
    path = f"{host.env['PATH'].partition(':')[0]}:{tools}"
    env = {"HOME": str(host.user_home), "PATH": path, **PERSON}

    done = subprocess.run(
        ["sh", "-exc", "\n".join(commands(page))],
        env=env,
        cwd=host.user_home,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    for branch, file in branches.items():
        assert git(project, "diff", "--name-only", "main", branch) == file
        assert (host.user_home / f"checked-{branch}").exists()
    assert git(project, "status", "--porcelain") == ""


def next_state(kind=None, *, survivors=0, wake_in=None, **standing):
    outcome = Outcome(classification=Classification.CLEAN_EXIT, error_kind=kind, wake_in=wake_in)
    outcome.evidence.cleanup = replace(outcome.evidence.cleanup, survivors=survivors)
    return decide(Job(type="implement"), outcome, AttemptCounts(**standing), 1).state


def test_the_lifecycle_diagram_shows_the_real_decisions():
    drawn = re.findall(
        r"[├└]──> (\w+) +(.+)", (ROOT / "docs/discussion/architecture.rst").read_text()
    )
    leading_to = {kind.next: kind for kind in ErrorKind}

    assert {reason: state for state, reason in drawn} == {
        "the evidence supports it": next_state(),
        "failed, with attempts left": next_state(ErrorKind.CHECK_FAILED),
        "interrupted, at no cost": next_state(ErrorKind.SHUTDOWN, charged=2),
        "a follow job sleeps": next_state(wake_in=1),
        "the last attempt failed": next_state(ErrorKind.CHECK_FAILED, charged=2),
        "no retry could help": next_state(leading_to[Next.END]),
        "a process outlived the sweep": next_state(survivors=1),
        "handed back too often": next_state(ErrorKind.SHUTDOWN, hand_backs=MAX_HAND_BACKS),
        "the error needs a person": next_state(leading_to[Next.PARK]),
        "the operator asked": next_state(stop_requested=True),
    }
    assert {next_state(kind) for kind in ErrorKind} <= {state for state, _ in drawn}
