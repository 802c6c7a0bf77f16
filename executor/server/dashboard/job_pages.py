"""These routes show a browser one job, and give each attempt's log, diff and artifacts.

No page reads more than a window of a log, or lays out more than a page of a diff.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
from fastapi import HTTPException, Response
from fastapi.responses import StreamingResponse

from executor.client.logs import log_parts
from executor.config.home import Home
from executor.config.network import explain_refusals
from executor.model.encoding import encode
from executor.model.failure_signs import find_failure, lead_in
from executor.model.intake import issue_of
from executor.model.outcome import AttemptRecord, JobRecord, Work
from executor.queue.http.messages import Count
from executor.queue.parcel import ARTIFACTS_SENT, Item
from executor.queue.store import logs, parcels
from executor.queue.store.parcels import Enclosure
from executor.server.access import READERS
from executor.server.dashboard import activity, diffs
from executor.server.dashboard.log_windows import Log, Reach, Window
from executor.server.dashboard.rendering import HEADERS, plain, show, templates
from executor.server.presence import with_reasons
from executor.server.routing import Call, route

LOG_REACH = Reach(size=64 * 2**10, lines=2000)
LEAD_IN = Reach(size=4 * 2**10, lines=30)
LAST_ENTRIES = 40  # Of the activity, on the job's own page.
LAST_LINES = 12  # Of a failed check in whose output no failure is found.


class OneJob(msgspec.Struct):
    id: int
    attempt: Count | None = None


class LogPart(OneJob):
    """Names a window by one of its offsets. With none, it is the log's end."""

    start: Count | None = None
    until: Count | None = None
    at: Count | None = None  # Of a line to mark.


class DiffPart(OneJob):
    path: str = ""  # Words to look for.
    skip: Count = 0  # Files.
    file: Count | None = None
    offset: Count = 0  # In that file's hunks.


class OneArtifact(OneJob):
    number: Count = 0


class Opened(NamedTuple):
    """Splits a check's output, so that a page can show it from just before its failure."""

    earlier: str
    lead: str
    failure: str  # One line, or nothing if none tells of a failure.
    rest: str


@dataclass(frozen=True)
class Story:
    """Gives the templates what one attempt has left, and reads each part only if it is shown."""

    call: Call
    record: JobRecord
    attempt: AttemptRecord

    @property
    def address(self) -> str:
        return f"/jobs/{self.record.id}/attempts/{self.attempt.number}"

    @property
    def home(self) -> Home:
        return Home(self.call.services.settings.home)

    @property
    def is_running(self) -> bool:
        return self.attempt.finished_at is None

    @property
    def work(self) -> Work | None:
        return Work.shown_by(self.attempt.outcome.evidence) if self.attempt.outcome else None

    @property
    def last_with_work(self) -> int | None:
        """Returns the number of the job's latest attempt that left any work."""
        others = (Story(self.call, self.record, each) for each in reversed(self.record.attempts))
        return next((other.attempt.number for other in others if other.work), None)

    @cached_property
    def log(self) -> Log:
        return Log(self.call.store, self.home, self.attempt)

    @cached_property
    def parcel(self) -> list[Enclosure]:
        return self.call.store.read(parcels.contents, self.home, self.attempt)

    @cached_property
    def artifacts(self) -> list[Enclosure]:
        """Lists the artifacts by name. One that the parcel lacks is given a size of -1."""
        found = [each for each in self.parcel if each.item.name is not None]
        named = self.attempt.outcome.evidence.artifacts if self.attempt.outcome else []
        lacking = set(named) - {each.item.name for each in found}
        found += [Enclosure(Item(name, -1), None) for name in lacking]
        return sorted(found, key=lambda each: each.item.name or "")

    @cached_property
    def patch(self) -> bytes | None:
        """Returns the whole patch if that is still kept, and else as much as the report held."""
        stored = self.call.store.diff(self.record.id, self.attempt.number)
        for item, offset in self.parcel if stored else ():
            if item.name is None and offset is not None:
                return self.read(offset, item.size)
        return None if stored is None else stored.encode()

    @cached_property
    def diff(self) -> diffs.Diff | None:
        return None if self.patch is None else diffs.Diff(self.patch)

    def read(self, offset: int, most: int) -> bytes:
        """Returns bytes of the parcel."""
        return self.call.store.read(parcels.read, self.home, self.attempt, offset, most)

    def window(self, part: LogPart, reach: Reach) -> Window:
        start = part.start if part.at is None else self.log.before(part.at, LEAD_IN).start
        return self.log.before(part.until, reach) if start is None else self.log.after(start, reach)

    def show(self, template: str, **values: Any) -> Response:
        settings = self.call.services.settings
        values |= {"record": self.record, "attempt": self.attempt, "keep_logs": settings.keep_logs}
        return show(self.call, template, story=self, **values)


@route("GET /jobs/{id}", READERS)
def job(call: Call, query: OneJob) -> Response:
    [record] = with_reasons(call.services, [call.store.get(query.id)])
    if not (record.attempts or query.attempt):
        return show(call, "job.html", record=record, attempt=None, issue=issue_of(record))
    story = _story(call, query, record)
    has_agent_ended = bool(story.attempt.outcome and story.attempt.outcome.evidence.agent)
    window = activity.last_window(story.log, of_agent=has_agent_ended)
    return story.show(
        "job.html",
        issue=issue_of(record),
        window=window,
        activity=activity.activity_in(window, is_running=story.is_running, last=LAST_ENTRIES),
    )


@route("GET /jobs/{id}/attempts/{attempt}/activity", READERS)
def job_activity(call: Call, query: LogPart) -> Response:
    story = _story(call, query)
    window = activity.window_from(partial(story.window, query))
    found = activity.activity_in(window, is_running=story.is_running)
    return story.show("job_activity.html", window=window, activity=found, part=query)


@route("GET /jobs/{id}/attempts/{attempt}/log", READERS)
def job_log(call: Call, query: LogPart) -> Response:
    story = _story(call, query)
    return story.show("job_log.html", window=story.window(query, LOG_REACH), part=query)


@route("GET /jobs/{id}/attempts/{attempt}/diff", READERS)
def job_diff(call: Call, query: DiffPart) -> Response:
    story = _story(call, query)
    if query.file is None:
        numbers = story.diff.matching(query.path) if story.diff else []
        return story.show("job_diff.html", part=query, numbers=numbers, one=None)
    if not (story.diff and 1 <= query.file <= len(story.diff)):
        raise HTTPException(404, f"this attempt's diff has no file {query.file}")
    file = story.diff.file(query.file)
    one = file, file.excerpt(query.offset, diffs.PAGE_REACH)
    return story.show("job_diff.html", part=query, numbers=[], one=one)


@route("GET /jobs/{id}/attempts/{attempt}/log.txt", READERS)
def download_log(call: Call, query: OneJob) -> Response:
    story = _story(call, query)
    if story.log.is_gone:
        raise HTTPException(404, "this log is no longer kept")
    job_id, number = query.id, story.attempt.number
    return _download(f"job-{job_id}.{number}.log", log_parts(call.store, job_id, number))


@route("GET /jobs/{id}/attempts/{attempt}/diff.patch", READERS)
def download_patch(call: Call, query: OneJob) -> Response:
    story = _story(call, query)
    if story.patch is None:
        raise HTTPException(404, "the queue has no patch of this attempt")
    return _download(f"job-{query.id}.{story.attempt.number}.patch", [story.patch])


@route("GET /jobs/{id}/attempts/{attempt}/artifacts/{number}", READERS)
def download_artifact(call: Call, query: OneArtifact) -> Response:
    story = _story(call, query)
    if not 1 <= query.number <= len(story.artifacts):
        raise HTTPException(404, f"this attempt has no artifact {query.number}")
    item, start = story.artifacts[query.number - 1]
    if start is None:
        raise HTTPException(404, f"this artifact has expired, or is only on {story.attempt.host}")

    def parts(at: int, end: int) -> Iterator[bytes]:
        while at < end and (part := story.read(at, min(end - at, logs.LARGEST_READ))):
            at += len(part)
            yield part

    name = (item.name or "").rpartition("/")[2]
    return _download(name, parts(start, start + item.size), item.size)


def opened_at_failure(text: str) -> Opened:
    """Splits a failed check's output at its failure or, if none is found, before its last lines."""
    output = plain(text).rstrip().encode()
    if (at := find_failure(output)) is None:
        lines = output.splitlines(keepends=True)
        start, at, end = len(b"".join(lines[:-LAST_LINES])), len(output), len(output)
    else:
        start, end = lead_in(output, at), output.find(b"\n", at) + 1 or len(output)
    parts = output[:start], output[start:at], output[at:end], output[end:]
    return Opened(*(part.decode(errors="replace") for part in parts))


def _story(call: Call, query: OneJob, record: JobRecord | None = None) -> Story:
    """Returns the story of the attempt that a query names, or else of the job's latest."""
    record = record or call.store.get(query.id)
    if not (found := [each for each in record.attempts if query.attempt in (None, each.number)]):
        raise HTTPException(404, f"job {record.id} has no attempt {query.attempt}")
    return Story(call, record, found[-1])


def _download(name: str, parts: Iterable[bytes], size: int | None = None) -> Response:
    """Sends a job's bytes as a file to save. No browser may show or run them in our origin."""
    headers = HEADERS | {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(plain(name), safe='')}",
        "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
        "Cross-Origin-Resource-Policy": "same-origin",
    }
    length = {} if size is None else {"Content-Length": str(size)}
    return StreamingResponse(parts, 200, headers | length, "application/octet-stream")


def as_json(value: object) -> str:
    return msgspec.json.format(encode(value)).decode()


templates.filters |= {f.__name__: f for f in (opened_at_failure, explain_refusals, as_json)}
templates.globals |= {"artifacts_sent": ARTIFACTS_SENT, "files_on_a_page": diffs.FILES_ON_A_PAGE}
