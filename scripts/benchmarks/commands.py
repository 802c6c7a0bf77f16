"""Whole commands, start-up included."""

import os
import select
from collections.abc import Iterator
from functools import partial

from benchmarks.peer import await_condition, fresh_rq
from benchmarks.rig import Host, Row, benchmark, fresh_host, interleaved, seconds
from executor.process import syscalls

ROUNDS = 9


@benchmark
def commands() -> Iterator[Row]:
    with fresh_host() as host, fresh_rq() as peer:

        def beside(words: list[str], theirs: list[str]) -> Row:
            actions = partial(host.run, *words), partial(peer.command, *theirs)
            ours, rq = interleaved(ROUNDS, *(partial(seconds, action) for action in actions))
            work = " ".join(words[:3]).removesuffix(" --")
            return Row(work, _ms(ours), f"{_ms(rq)}, rq {' '.join(theirs)}", f"{rq / ours:.2f}x")

        yield beside(["executor", "run", "--once"], ["worker", "--burst"])
        with host.supervising():
            for words in (["status"], ["submit", "--", "/bin/true"], ["list"]):
                yield beside(["executor-ctl", *words], ["info"])


@benchmark
def stopping() -> Iterator[Row]:
    """Each beside a command that starts up in the same way and then does next to nothing."""
    with fresh_host() as host:
        with host.supervising():
            [done] = host.submit([{"type": "smoke"}])
            host.require_success([done])
            idle = partial(seconds, partial(host.run, "executor-ctl", "cancel", done))
            yield _beyond(
                "Cancel to a dead worker", *interleaved(ROUNDS, partial(_cancel, host), idle)
            )
        idle = partial(seconds, partial(host.run, "executor-ctl", "stop"))
        yield _beyond("Drain of an idle host", *interleaved(ROUNDS, partial(_drain, host), idle))


def _cancel(host: Host) -> float:
    [job_id] = host.submit([{"argv": ["sh", "-c", "echo $$; exec sleep 60"]}])
    log = host.home / f"logs/{job_id}.1.log"
    await_condition(lambda: log.exists() and log.read_text())
    worker = syscalls.pidfd_open(int(log.read_text()))
    try:
        return seconds(
            lambda: (host.run("executor-ctl", "cancel", job_id), select.select([worker], [], []))
        )
    finally:
        os.close(worker)


def _drain(host: Host) -> float:
    with host.supervising():
        host.run("executor-ctl", "status")
        return seconds(partial(host.run, "executor-ctl", "stop"))


def _beyond(work: str, ours: float, start_up: float) -> Row:
    return Row(work, _ms(ours), f"{_ms(start_up)}, start-up", f"{1000 * (ours - start_up):+.0f} ms")


def _ms(duration: float) -> str:
    return f"{1000 * duration:.0f} ms"
