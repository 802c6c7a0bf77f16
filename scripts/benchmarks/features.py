"""What a team asks of the queue, through each way in, at a usual size and at ten times that."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import executor
from benchmarks.peer import await_condition
from benchmarks.rig import Host, Row, benchmark, interleaved, make_repository, seconds
from benchmarks.scale import Timings, compare
from tests.support.server import Server
from tests.support.trackers import site_on

ROUNDS = 3
ASKS = 'echo \'{"status": "blocked", "question": "Which?"}\' > "$EXECUTOR_RESULT_FILE"'
SCHEDULE = '[[schedules]]\nname = "s{}"\ncron = "30 2 1 1 *"\njob = {{ argv = ["true"] }}\n'


@benchmark
def interfaces() -> Iterator[Row]:
    """The size is that of each batch, and of a change in files. There is a schedule for ten."""
    for served in (False, True):
        yield from compare("over HTTP" if served else "in the home", 100, partial(_calls, served))


@benchmark
def host_features() -> Iterator[Row]:
    yield from compare("labelled issues", 15, _intake)
    yield from compare("pull requests", 3, _train)
    yield from compare("running jobs", 8, _restart)
    yield from compare("tracked files", 2_000, _init)


def _calls(served: bool, host: Host, size: int) -> Timings:
    make_repository(host.folder / "r.git", 10)
    settings = f'[repos.r]\nurl = "{host.folder}/r.git"\n[agents.mine]\nargv = ["true"]\n'
    settings += "".join(map(SCHEDULE.format, range(size // 10)))
    (config := host.folder / "executor.toml").write_text(
        f'trusted_submitters = ["desk"]\n{settings}'
    )
    with ExitStack() as stack:
        supervisors = {}
        if served:
            server = stack.enter_context(Server(host.folder / "server", config=settings))
            queue = {"EXECUTOR_QUEUE": server.url, "EXECUTOR_TOKEN": server.token("submit", "desk")}
            supervisors = {"EXECUTOR_TOKEN": server.token("host")}
            host.env |= queue
            stack.enter_context(patch.dict(os.environ, queue))
        client = stack.enter_context(executor.connect(config=config, home=host.home))
        asking = host.submit([{"argv": ["sh", "-c", ASKS], "batch": "asking"}] * size)
        host.submit([{"type": "smoke", "batch": "done"}] * size)
        writes = ["sh", "-c", f"seq {size} | while read n; do seq 50 > f$n; done"]
        [change] = host.submit([{"type": "implement", "repo": "r", "argv": writes}])
        host.run("executor", "run", "--once", "--slots", 8, **supervisors)
        [waiting] = host.submit([{"repo": "r", "agent": "mine", "prompt": "Go."}])
        return _time_calls(host, client, size, iter(asking), change, waiting)


def _time_calls(
    host: Host, client: executor.Client, size: int, asking: Iterator[int], change: int, waiting: int
) -> Timings:
    def ctl(*words: object) -> Callable[[], object]:
        return partial(host.run, "executor-ctl", *words)

    later = [{"argv": ["true"], "not_before": "300d", "batch": "later"}] * size
    both: dict[str, tuple[Callable[[], object], Callable[[], object] | None]] = {
        "submit a batch for later": (
            partial(host.submit, later),
            partial(client.submit_many, later),
        ),
        "batch NAME": (ctl("batch", "asking"), partial(client.batch, "asking")),
        "batch": (ctl("batch"), client.batches),
        "wait --batch": (ctl("wait", "--batch", "done"), partial(client.wait_batch, "done")),
        "cancel and retry a batch": (
            lambda: (ctl("cancel", "--batch", "later")(), ctl("retry", "--batch", "later")()),
            lambda: (client.cancel_batch("later"), client.retry_batch("later")),
        ),
        "summary": (ctl("summary"), None),
        "answer": (
            lambda: ctl("answer", next(asking), "That.")(),
            lambda: client.answer(next(asking), "That."),
        ),
        "say": (ctl("say", waiting, "Hurry."), partial(client.say, waiting, "Hurry.")),
        "diff": (ctl("diff", change), partial(client.diff, change)),
        "schedules": (ctl("schedules"), client.schedules),
    }
    return {
        f"{work}, {way}": interleaved(ROUNDS, partial(seconds, action))[0]
        for work, actions in both.items()
        for way, action in zip(("command", "client"), actions, strict=True)
        if action
    }


def _intake(host: Host, issues: int) -> Timings:
    """The agent is missing, so that the jobs are queued and answered for, and stay queued."""
    with site_on("gitea", host.folder / "site") as site:
        tables = site.tables().replace('["sh", ', '["no-such-agent", ')
        (host.folder / "executor.toml").write_text(tables)
        for number in range(issues):
            site.labelled_issue(f"Issue {number}")
        once = partial(seconds, partial(host.run, "executor", "run", "--once"))
        timings = {"run --once, taking them in": once(), "run --once, rereading them": once()}
        assert len(json.loads(host.run("executor-ctl", "list", "--limit", 0, "--json"))) == issues
    return timings


def _train(host: Host, pulls: int) -> Timings:
    with site_on("gitea", host.folder / "site") as site:
        (host.folder / "executor.toml").write_text(
            re.sub("follow_interval.*", "", site.tables(approvals=0))
        )
        job = {"type": "implement", "repo": "app", "until": "merged", "batch": "train"}
        with host.supervising("--slots", 2):
            host.submit([job | {"argv": ["touch", f"f{number}"]} for number in range(pulls)])
            took = seconds(partial(host.run, "executor-ctl", "wait", "--batch", "train"))
        assert [pull["merged"] for pull in site.remote.pulls()] == [True] * pulls
    return {"from submit to merged in turn": took}


def _restart(host: Host, jobs: int) -> Timings:
    with host.supervising("--slots", jobs):
        *_, last = host.submit([{"argv": ["sleep", "600"]}] * jobs)
        await_condition((host.home / f"logs/{last}.1.log").exists)
        return {"restart": seconds(partial(host.run, "executor-ctl", "restart"))}


def _init(host: Host, files: int) -> Timings:
    make_repository(host.folder / "r.git", files, lines=3)
    host.run("git", "clone", "-q", "r.git", "clone")
    return {"init": seconds(partial(host.run, "executor", "init", "--no-try", "clone"))}
