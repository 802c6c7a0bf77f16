"""This module decides when the courier has repositories' forges polled, by `executor.intake`.

Each is polled at the first exchange, at its interval, and once one of its jobs has begun or ended.
So a run from cron takes its orders first, and has answered them before it exits.
"""

import logging
import threading
from collections.abc import Callable

from executor.config.intake import USUAL_INTERVAL
from executor.config.settings import Settings, repo_identity
from executor.host.control import await_exit
from executor.host.errand import Errand, end_errand, start_errand
from executor.model.exchange import Lease, Reply, Request
from executor.model.job import INTAKE
from executor.model.records import replace
from executor.process.clock import now

log = logging.getLogger(__name__)

LONGEST_POLL = 1800.0
TIME_TO_FINISH = 2.0  # At exit. The supervisor kills a courier that takes five seconds to leave.


class Poller:
    """Runs one poll at a time, and calls `on_news` when it has ended."""

    def __init__(self, on_news: Callable[[], None]) -> None:
        self._on_news = on_news
        self._process: Errand | None = None
        self._polled: list[str] = []  # By that process.
        self._is_owed = False  # One of those was owed a poll.
        # By repository. One that is not in it is owed a poll, which `run --once` waits for.
        self._due: dict[str, float] = {}
        self._claimed: dict[str, str] = {}  # The repository of each attempt, by its token.
        self._is_over = threading.Event()

    def completed(self, request: Request, settings: Settings) -> Request:
        """Adds what the queue must know of the polled repositories to a request."""
        repos = settings.repos.items()
        offers = request.host.offers | {INTAKE + name for name, repo in repos if repo.intake}
        limits = {repo_identity(r.url): r.max_open_pulls for _, r in repos if r.max_open_pulls}
        # A supervisor that was started for `exec` polls nothing, so it would wait for ever.
        limits = limits if request.only is None else {}
        return replace(request, host=replace(request.host, offers=offers), pull_limits=limits)

    def attend(
        self, settings: Settings, request: Request, reply: Reply, delivered: list[Lease]
    ) -> bool:
        """Starts a poll if one is due after this exchange, and says whether one is owed."""
        intervals = {
            name: repo.intake.interval if repo.intake else USUAL_INTERVAL
            for name, repo in settings.repos.items()
            if repo.intake or repo.max_open_pulls
        }
        if self._process and self._is_over.is_set():
            self.close()
            ended = (name for name in self._polled if name in self._due and name in intervals)
            self._due |= {name: now() + intervals[name] for name in ended}
        self._note_jobs(request, reply, delivered)
        if request.only is not None or request.host.state == "stopping":
            return False
        due = [name for name in intervals if self._due.get(name, 0.0) <= now()]
        is_owed = any(name not in self._due for name in due)
        if due and not self._process:
            self._due |= {name: now() + intervals[name] for name in due}
            self._is_owed = is_owed
            self._start(settings, request.host.id, due)
        return bool(self._process) and (is_owed or self._is_owed)

    def close(self) -> None:
        """Ends the poll, if there is one. The next takes up whatever that leaves undone."""
        if self._process:
            self._is_over.wait(TIME_TO_FINISH)
            end_errand(self._process)
            self._process = None

    def _note_jobs(self, request: Request, reply: Reply, delivered: list[Lease]) -> None:
        """Makes a repository due when there is news of a job. That one sleeps again is none."""
        for report in request.reports:
            if report.outcome.wake_in is not None and not report.outcome.error_kind:
                self._claimed.pop(report.lease.token, None)
        for lease in delivered:
            self._due.pop(self._claimed.pop(lease.token, ""), None)
        for claim in reply.claims:
            self._claimed[claim.lease.token] = repo = claim.job.repo or ""
            if claim.job.origin and not claim.job.traits.forge_only:
                self._due.pop(repo, None)

    def _start(self, settings: Settings, host_id: str, names: list[str]) -> None:
        try:
            self._process = start_errand("executor.intake", settings, (host_id, names))
        except OSError as error:
            log.warning("intake could not start: %s", error)
            return
        self._polled, self._is_over = names, threading.Event()
        watch = (self._process.pid, self._is_over)
        threading.Thread(target=self._await_end, args=watch, daemon=True).start()

    def _await_end(self, pid: int, is_over: threading.Event) -> None:
        await_exit(pid, LONGEST_POLL)
        is_over.set()
        self._on_news()
