"""What the benchmarks share: a throw-away host, repositories, and interleaved timing."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    beside: str = ""
    ratio: str = ""


Benchmark = Callable[[], Iterator[Row]]
BENCHMARKS: dict[str, Benchmark] = {}
PROJECTS: list[Path] = []  # For each real project, the file that is edited.


def benchmark(function: Benchmark) -> Benchmark:
    BENCHMARKS[function.__name__.replace("_", "-")] = function
    return function


class Host:
    """A fresh home with no settings."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.home = folder, folder / "home"
        (folder / "executor.toml").touch()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("EXECUTOR_")}
        self.env = inherited | {
            "EXECUTOR_HOME": str(self.home),
            "EXECUTOR_CONFIG": str(folder / "executor.toml"),
        }

    def run(self, *argv: object, stdin: str | None = None, **variables: str) -> str:
        options: dict[str, Any] = {"env": self.env | variables, "cwd": self.folder, "text": True}
        done = subprocess.run(list(map(str, argv)), input=stdin, capture_output=True, **options)
        if done.returncode:
            raise ChildProcessError(f"{argv[:3]}: {done.stderr}")
        return done.stdout

    def submit(self, jobs: list[dict[str, Any]]) -> list[int]:
        lines = "\n".join(map(json.dumps, jobs))
        return list(
            map(int, self.run("executor-ctl", "submit", "--file", "-", stdin=lines).split())
        )

    def require_success(self, job_ids: list[int]) -> None:
        self.run("executor-ctl", "wait", "--timeout", 600, *job_ids)

    def attempt_seconds(self, job_id: int) -> float:
        """From its claim to its accepted report."""
        self.require_success([job_id])
        [attempt] = json.loads(self.run("executor-ctl", "show", job_id, "--json"))["attempts"]
        began, ended = (datetime.fromisoformat(attempt[at]) for at in ("started_at", "finished_at"))
        return (ended - began).total_seconds()

    @contextmanager
    def supervising(self, *options: object) -> Iterator[subprocess.Popen[bytes]]:
        argv = ["executor", "run", *map(str, options)]
        with subprocess.Popen(argv, env=self.env, stderr=subprocess.DEVNULL) as supervisor:
            try:
                while not (self.home / "control.sock").exists() and supervisor.poll() is None:
                    time.sleep(0.01)
                yield supervisor
            finally:
                supervisor.terminate()


@contextmanager
def fresh_host() -> Iterator[Host]:
    with tempfile.TemporaryDirectory(prefix="executor-bench-") as folder:
        yield Host(Path(folder))


def make_repository(path: Path, files: int, lines: int = 330) -> None:
    """A bare repository of source-sized files, 20 to a folder."""
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", path], check=True)
    stream = [b"commit refs/heads/main\ncommitter b <b@example.invalid> 0 +0000\ndata 0\n"]
    for n in range(files):
        content = b"".join(b"value_%d_%d = %d\n" % (n, line, n * line) for line in range(lines))
        name = b"src/p%d/m%d/f%d.py" % (n // 1000, n // 20, n)
        stream.append(b"M 644 inline %s\ndata %d\n%s\n" % (name, len(content), content))
    subprocess.run(
        ["git", "-C", path, "fast-import", "--quiet"], input=b"".join(stream), check=True
    )


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def interleaved(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """The median of each. Taking turns spreads the machine's moods over all of them."""
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]
