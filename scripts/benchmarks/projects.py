"""Sandboxed one-line jobs on real projects, beside the same work by hand in a reused checkout.

Each project gets the policy that `executor init` writes for it.
"""

import json
import re
import shlex
import subprocess
import tarfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.peer import await_condition
from benchmarks.rig import PROJECTS, Host, Row, benchmark, fresh_host, interleaved, seconds

ROUNDS = 5
PACKAGES, FILES_IN_EACH = 500, 100
COMPILED = re.compile(r"(Building|Compiling) (C|CXX|C\+\+) object")
COMMENTS = {".py": "# %s", ".c": "/* %s */"}
AUTHOR = ("-c", "user.name=bench", "-c", "user.email=bench@example.invalid")


class Project:
    """A remote with a policy, a person's checkout of it, and a host that sandboxes every job."""

    def __init__(self, host: Host, edited: str) -> None:
        self.host, self._edited, self._numbers = host, edited, count()
        self._checkout = host.folder / "checkout"
        host.env.pop("PYTHONDONTWRITEBYTECODE", None)
        (host.folder / "executor.toml").write_text('sandbox = "all"\nslots = 2\n')
        host.run("git", "init", "-q", "--bare", "-b", "base", "remote.git")
        self._git("checkout", "-q", "-b", "base")
        self._git("add", ".")
        self._git("commit", "-q", "-m", "Add a policy")
        self._git("push", "-q", "../remote.git", "base")
        policy = tomllib.loads((self._checkout / ".executor.toml").read_text())
        self._setup = policy["setup"]
        self._checks = [each if isinstance(each, str) else each["run"] for each in policy["checks"]]

    def edit(self) -> str:
        comment = COMMENTS.get(Path(self._edited).suffix, "// %s") % next(self._numbers)
        return f"echo {shlex.quote(comment)} >> {self._edited}"

    def set_up_by_hand(self) -> None:
        self._shell(*self._setup)

    def by_hand(self) -> float:
        def work() -> None:
            self._git("checkout", "-q", "-b", f"hand-{next(self._numbers)}", "base")
            self._shell(self.edit(), *self._checks)
            self._git("commit", "-q", "-m", "Edit", self._edited)
            self._git("push", "-q", "../remote.git", "HEAD")

        return seconds(work)

    def as_job(self) -> float:
        return seconds(partial(self._submit, self.edit(), "--wait"))

    def as_job_that_adds_a_file(self) -> float:
        """Setup cannot be passed over for this one."""
        return seconds(partial(self._submit, "echo new > NOTES.txt", "--wait"))

    def compiled(self) -> tuple[int, int]:
        """Counts what is compiled for a worker that runs the checks itself, and then by hand."""
        job_id = self._submit(" && ".join([self.edit(), *self._checks]), "--wait")
        logs = (
            self.host.run("executor-ctl", "logs", job_id),
            self._shell(self.edit(), *self._checks),
        )
        ours, theirs = (len(COMPILED.findall(log)) for log in logs)
        return ours, theirs

    def first_job(self) -> tuple[float, float]:
        """Returns the seconds of a job, and those that it took to get ready for its worker."""
        job_id = self._submit(self.edit())
        whole = self.host.attempt_seconds(job_id)
        [attempt] = json.loads(self.host.run("executor-ctl", "show", job_id, "--json"))["attempts"]
        phases = attempt["evidence"]["phases"]
        return whole, whole - phases["verify"]

    @contextmanager
    def first_slot_taken(self) -> Iterator[None]:
        job_id = self._submit("echo holding on; sleep 600")
        log = self.host.home / f"logs/{job_id}.1.log"
        await_condition(lambda: log.exists() and "holding on" in log.read_text())
        yield
        self.host.run("executor-ctl", "cancel", job_id)

    def _submit(self, script: str, *options: str) -> int:
        job = ("--type", "implement", "--repo", "remote.git", *options, "--", "sh", "-c", script)
        return int(self.host.run("executor-ctl", "submit", *job))

    def _git(self, *words: str) -> None:
        self.host.run("git", "-C", self._checkout, *AUTHOR, *words)

    def _shell(self, *scripts: str) -> str:
        inside = (f"cd {self._checkout} && {script}" for script in scripts)
        return "".join(self.host.run("sh", "-c", script, CI="true") for script in inside)


@benchmark
def projects() -> Iterator[Row]:
    """For each `--project`. A job is timed as `executor-ctl submit --wait`, start-up included."""
    for file in PROJECTS:
        top = subprocess.check_output(["git", "-C", file.parent, "rev-parse", "--show-toplevel"])
        clone = Path(top.decode().strip())
        with fresh_host() as host:
            host.run("git", "clone", "-q", clone, "checkout")
            host.run("executor", "init", "--no-try", "checkout")
            yield from _compare(Project(host, str(file.relative_to(clone))), clone.name)


@benchmark
def dependencies() -> Iterator[Row]:
    """The same with 50,000 files that npm installs, and a check that does nothing."""
    with fresh_host() as host:
        host.run("git", "init", "-q", checkout := host.folder / "checkout")
        needed = {f"p{n}": f"file:{_package(checkout, f'p{n}')}" for n in range(PACKAGES)}
        (checkout / "package.json").write_text(json.dumps({"dependencies": needed}))
        (checkout / "index.js").write_text("require('p0');\n")
        (checkout / ".gitignore").write_text("node_modules\n")
        policy = 'setup = ["npm install --no-save --no-audit"]\nkeep = ["node_modules/"]\n'
        (checkout / ".executor.toml").write_text(f'{policy}checks = ["true"]\n')
        yield from _compare(Project(host, "index.js"), f"{PACKAGES * FILES_IN_EACH:,} kept files")


def _package(folder: Path, name: str) -> str:
    """Writes a package's archive, and returns its name."""
    (source := folder.parent / "package").mkdir(exist_ok=True)
    (source / "package.json").write_text(json.dumps({"name": name, "version": "1.0.0"}))
    for number in range(FILES_IN_EACH - 1):
        (file := source / f"lib{number // 10}/f{number}.js").parent.mkdir(exist_ok=True)
        file.write_text(f"module.exports = '{name} {number}';\n" * 50)
    with tarfile.open(folder / f"{name}.tgz", "w:gz") as archive:
        archive.add(source, "package")
    return f"{name}.tgz"


def _compare(project: Project, name: str) -> Iterator[Row]:
    with project.host.supervising():
        first = project.first_job()
        with project.first_slot_taken():
            second = project.first_job()
        project.set_up_by_hand()
        project.by_hand()
        measures = project.as_job, project.by_hand, project.as_job_that_adds_a_file
        ours, theirs, adding = interleaved(ROUNDS, *measures)
        compiled, by_hand = project.compiled()
    beside = f"{theirs:.2f} s by hand, so {ours - theirs:+.2f} s"
    yield Row(f"A warm one-line job, {name}", f"{ours:.2f} s", beside, f"{ours / theirs:.2f} of")
    yield Row("A job that adds a file instead", f"{adding:.2f} s")
    if by_hand:
        yield Row("Files compiled, for worker and checks", str(compiled), f"{by_hand} by hand")
    works = ("The first job in a second slot", "The same, less its checks")
    for work, later, earlier in zip(works, second, first, strict=True):
        beside = f"{earlier:.2f} s, the very first"
        yield Row(work, f"{later:.2f} s", beside, f"{earlier / later:.1f}x")
