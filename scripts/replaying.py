"""This module runs jobs on a copy of a real project, for `replay` and `bends`.

It uses the installed commands alone, on a host and a remote of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path

import tomli_w


def output(*command: object) -> bytes:
    """Returns what a command prints. Ends the script with its errors if it fails."""
    ended = subprocess.run(list(map(str, command)), capture_output=True)
    if ended.returncode:
        sys.exit(f"{command[0]} failed: {os.fsdecode(ended.stderr).strip()}")
    return ended.stdout


def prepare(folder: Path, policy: Path) -> Path:
    """Makes a remote and a host of their own in `folder`, and returns the remote."""
    remote, settings = folder / "remote.git", folder / "executor.toml"
    output("git", "init", "--quiet", "--bare", "--initial-branch=base", remote)
    repo = {"url": str(remote), "author": "Replay <replay@example.com>"}
    repo |= tomllib.loads(policy.read_text())
    settings.write_text(tomli_w.dumps({"slots": 1, "repos": {"replayed": repo}}))
    os.environ.update(EXECUTOR_HOME=str(folder / "home"), EXECUTOR_CONFIG=str(settings))
    return remote


def set_base(clone: Path, remote: Path, commit: str) -> None:
    """Makes a commit of the clone the base of the next jobs."""
    push = ("push", "--quiet", "--no-verify", remote, f"+{commit}:refs/heads/base")
    output("git", "-C", clone, *push)


def run_jobs(workers: dict[str, tuple]) -> list[dict]:
    """Runs each worker as a job on the branch that is its key, and returns each one's attempt."""
    submit = ("executor-ctl", "submit", "--repo=replayed", "--max-attempts=1")
    ids = [int(output(*submit, f"--branch={name}", "--", *argv)) for name, argv in workers.items()]
    subprocess.run(["executor", "run", "--once"], capture_output=True)
    jobs = [json.loads(output("executor-ctl", "show", "--json", each)) for each in ids]
    if not all(job["attempts"] for job in jobs):
        sys.exit("A job did not start. `executor doctor` says what this host lacks.")
    return [job["attempts"][-1] for job in jobs]


def parser_for(description: str) -> argparse.ArgumentParser:
    """Makes a parser with the arguments that both scripts begin with."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clone", type=Path)
    parser.add_argument("--keep", type=Path, help="a new folder in which the logs and jobs stay")
    return parser


def run(parser: argparse.ArgumentParser, main: Callable[[argparse.Namespace, Path], None]) -> None:
    """Calls `main` with the options and the remote, which lasts only as long as that call."""
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="replay-") as scratch:
            main(options, prepare((options.keep or Path(scratch)).resolve(), options.policy))
    except (OSError, tomllib.TOMLDecodeError) as error:
        sys.exit(f"{parser.prog}: {error}")
