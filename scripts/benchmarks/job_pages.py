"""What a job's pages cost with the largest log and a very large diff."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import requests

from benchmarks.history import MANY, fill_history
from benchmarks.rig import Row, benchmark, interleaved, make_repository, seconds

ROUNDS = 7
LOG_SIZE = 64 * 2**20
FILES = 5000
PAGES = ["", "/activity", f"/activity?start={LOG_SIZE // 2}", "/log", f"/log?start={LOG_SIZE // 2}"]
DIFF_PAGES = ["/diff", f"/diff?skip={FILES - 50}", "/diff?path=f499", f"/diff?file={FILES}"]


@benchmark
def job_pages() -> Iterator[Row]:
    """The slowest page of each job, by its median. A host sent it all to a server on SQLite."""
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.support.host import Host
    from tests.support.server import Server

    with tempfile.TemporaryDirectory() as name, requests.Session() as browser:
        folder = Path(name)
        fill_history(folder / "home", MANY, apart=1)
        make_repository(folder / "app.git", FILES, lines=60)
        with Server(folder) as server, closing(Host(folder / "host")) as host:
            tables = f'[repos.app]\nurl = "{folder}/app.git"\n'
            host.configure(tables, queue=server.url, token=server.token("submit", "desk"))
            edit = "find src -name '*.py' | xargs sed -i 's/ = / = 1 + /'"
            jobs = {
                work: host.submit(
                    f"{edit}; cat '{_log(folder, lines)}'", type="implement", repo="app"
                )
                for work, lines in _logs().items()
            }
            reach = {"queue": server.url, "token": server.token("host")}
            host.configure(tables, trusted_submitters=["desk"], **reach)
            host.once()
            browser.trust_env = False
            form = {"token": server.token("read")}
            browser.post(f"{server.url}/sign-in", form, headers={"Origin": server.url})

            def load(address: str) -> str:
                (page := browser.get(address)).raise_for_status()
                return page.text

            for work, job_id in jobs.items():
                job = f"{server.url}/jobs/{job_id}"
                found = load(f"{job}/attempts/1/diff") + load(f"{job}/attempts/1/log")
                if f"of {FILES:,}" not in found or "of 64.0 MiB" not in found:
                    raise RuntimeError(f"job {job_id} lacks its whole diff or log")
                pages = PAGES + DIFF_PAGES
                addresses = [f"{job}/attempts/1{page}" if page else job for page in pages]
                loads = [partial(load, address) for address in addresses]
                times = interleaved(ROUNDS, *(partial(seconds, each) for each in loads))
                slowest, page = max(zip(times, pages, strict=True))
                cpu = max(_cpu_seconds(server.process.pid, each) for each in loads)
                yield Row(
                    f"a job's pages, {FILES:,} files, {work}",
                    f"{slowest * 1000:.0f} ms",
                    f"{page or 'its own page'}; at most {cpu * 1000:.0f} ms of the server's CPU",
                )


def _cpu_seconds(pid: int, load: Callable[[], object]) -> float:
    """The mean for one request. Unlike the time by the clock, it holds on a busy machine."""
    server = psutil.Process(pid)
    before = sum(server.cpu_times()[:2])
    for _ in range(ROUNDS):
        load()
    return (sum(server.cpu_times()[:2]) - before) / ROUNDS


def _logs() -> dict[str, str]:
    """Lines to repeat: a test runner's, and a step of Claude Code."""
    use = {"type": "tool_use", "id": "a", "name": "Bash", "input": {"command": "pytest -q"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "1 passed <b>\n" * 150}
    said = {"type": "text", "text": "I will run the tests, as https://example.invalid/ci does."}
    steps = [("assistant", said), ("assistant", use), ("user", result)]
    messages = ({"type": role, "message": {"content": [block]}} for role, block in steps)
    return {
        "64 MiB log": "tests/test_prices.py::test_total[2.675] PASSED\n",
        "64 MiB transcript": "".join(f"{json.dumps(message)}\n" for message in messages),
    }


def _log(folder: Path, lines: str) -> Path:
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
        file.write(lines * (LOG_SIZE // len(lines)))
    return Path(file.name)
