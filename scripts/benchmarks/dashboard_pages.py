"""What the dashboard's pages cost with a long history, on either database."""

import random
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import requests

from benchmarks.history import MANY, fill_history
from benchmarks.rig import Row, benchmark, interleaved, seconds
from executor.config.home import Home
from executor.config.settings import Settings
from executor.model.job import Job
from executor.queue.store.columns import encode_job
from executor.queue.store.move import move
from executor.queue.store.opening import open_postgres, open_store

ROUNDS = 11
APART = 6.0  # Seconds, so that the longest span of the overview holds every job.
BATCH = 200
# Each with what the page must show.
PAGES = {
    "/": "need you",
    "/?hours=168": "need you",
    "/jobs": f"<b>{MANY:,}</b>",
    "/jobs?state=failed&before=50000": "#49990",
    "/jobs?text=nowhere": "No job matches",
    "/jobs?text=%2357": 'id="job-57"',
    "/jobs?text=worker_failed": f"<b>{MANY // 10:,}</b>",
    "/jobs?text=mend+the+module&repo=repo": f"<b>{MANY:,}</b>",
    "/batches": f"{BATCH} jobs",
    "/batch?name=batch-7": "Needs you",
    "/schedules": "Schedules",
    "/hosts?hours=168": "Only the latest",
    "/cost": f"${MANY / 4:,.2f}",
    "/submit": "Queue the job",
}


@benchmark
def dashboard_pages() -> Iterator[Row]:
    """One signed-in request to a real server, until its last byte. Each task has 60 words."""
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.support.postgres import shared_server

    with tempfile.TemporaryDirectory() as folder:
        _fill(home := Path(folder, "home"))
        on_sqlite = _measure(folder, None)
        shared_server().start()
        with closing(open_postgres(url := shared_server().fresh_database())) as target:
            move(Home(home), target)
        on_postgres = _measure(folder, url)
    for path, ours, other in zip(PAGES, on_sqlite, on_postgres, strict=True):
        beside = f"{other * 1000:.0f} ms on PostgreSQL"
        yield Row(f"{path}, {MANY:,} jobs", f"{ours * 1000:.0f} ms", beside)


def _fill(home: Path) -> None:
    fill_history(home, MANY, APART)
    dice = random.Random(0)
    words = ["".join(dice.choices("abcdefghiklmoprstu", k=dice.randint(2, 9))) for _ in range(5000)]

    def spec(id: int) -> tuple[str, int]:
        prompt = f"Mend the module {id}\n\n{' '.join(dice.choices(words, k=56))}"
        where = {"repo": f"repo-{id % BATCH}", "branch": f"fix/{id}", "batch": _batch(id)}
        return encode_job(Job(type="implement", agent="claude", prompt=prompt, **where)), id  # type: ignore[arg-type]

    ids = range(1, MANY + 1)
    with closing(open_store(Settings(home=home))) as store, store.transaction(write=True) as tx:
        tx.change_each("UPDATE specs SET spec = ? WHERE job_id = ?", map(spec, ids))
        tx.change_each("UPDATE jobs SET batch = ? WHERE id = ?", ((_batch(id), id) for id in ids))
        tx.change(
            """INSERT INTO publications (job_id, number, branch, published_at)
               SELECT id, 1, 'fix/' || id, finished_at FROM jobs WHERE state = 'succeeded'"""
        )
        tx.change(
            """INSERT INTO hosts (id, name, run, version, slots, state, offers, faults, seen_at)
               VALUES ('bench', 'bench', '', '', 4, 'stopped', '[]', '[]', ?)""",
            tx.now,
        )


def _batch(job_id: int) -> str:
    return f"batch-{(job_id - 1) // BATCH}"


def _measure(folder: str, database: str | None) -> list[float]:
    from tests.support.server import Server

    with ExitStack() as stack:
        server = stack.enter_context(Server(folder, database))
        browser = stack.enter_context(requests.Session())
        browser.trust_env = False
        form = {"token": server.token("submit")}
        browser.post(f"{server.url}/sign-in", form, headers={"Origin": server.url})

        def load(path: str) -> None:
            if PAGES[path] not in browser.get(server.url + path).text:
                raise RuntimeError(f"{path} does not show {PAGES[path]!r}")

        load("/jobs?text=nowhere")  # It waits for the index, which a server builds as it starts.
        return interleaved(ROUNDS, *(partial(seconds, partial(load, path)) for path in PAGES))
