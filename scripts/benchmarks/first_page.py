"""What the dashboard's first page costs with a short history and with a long one."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import requests

from benchmarks.history import FEW, MANY, fill_history
from benchmarks.rig import Row, benchmark, interleaved, seconds

ROUNDS = 51


@benchmark
def first_page() -> Iterator[Row]:
    """One signed-in request to a real server on SQLite, until its last byte."""
    with _dashboard(FEW) as short, _dashboard(MANY) as long:
        few, many = interleaved(ROUNDS, partial(seconds, short), partial(seconds, long))
    yield Row(
        f"the dashboard's first page, {MANY:,} finished jobs",
        f"{many * 1000:.1f} ms",
        f"{few * 1000:.1f} ms with {FEW:,}",
        f"{many / few:.2f}x",
    )


@contextmanager
def _dashboard(jobs: int) -> Iterator[Callable[[], None]]:
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.support.server import Server

    with tempfile.TemporaryDirectory() as folder, requests.Session() as browser:
        fill_history(Path(folder, "home"), jobs, apart=1)  # Too recent for the server to forget.
        with Server(folder) as server:
            browser.trust_env = False
            form = {"token": server.token("read")}
            browser.post(f"{server.url}/sign-in", form, headers={"Origin": server.url})

            def load() -> None:
                if f"<b>{jobs:,}</b>" not in browser.get(server.url).text:
                    raise RuntimeError(f"the first page does not count {jobs:,} jobs")

            yield load
