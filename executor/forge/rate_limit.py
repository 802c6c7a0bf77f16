"""This module keeps a forge's rate limit in the home, so that every job of the host obeys it."""

import hashlib
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from filelock import FileLock

from executor.config.home import Home
from executor.forge.reply import Reply
from executor.model.errors import AttemptError, ErrorKind
from executor.process.clock import now
from executor.process.files import write_durably

LONGEST_WAIT = 10.0  # For any longer, the job gives up its slot.
UNSTATED_PAUSE = 60.0
LONGEST_PAUSE = 2 * 3600.0  # One absurd header, or a step of the clock, must not cost the night.


class RateLimit:
    """Stores until when one token must not be used on one server."""

    def __init__(self, home: Home, server: str, token: str) -> None:
        name = hashlib.sha256(f"{server} {token}".encode()).hexdigest()[:32]
        self._file = home.path / "rate-limits" / name

    def obey(self, deadline: float) -> None:
        """Waits out a short pause, and raises FORGE_RATE_LIMITED for a longer one."""
        while (left := self._left()) > 0:
            if left > min(LONGEST_WAIT, deadline - now() - 1):
                raise spent(left)
            time.sleep(left)

    def remember(self, pause: float) -> None:
        """Records a pause, unless a longer one is in force."""
        # On a full disk, each job still learns of the limit from its own refusal.
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self._file}.lock", timeout=LONGEST_WAIT):
                if pause > self._left():
                    write_durably(self._file, str(time.time() + pause).encode())

    def _left(self) -> float:
        try:
            left = float(self._file.read_text()) - time.time()
        except (OSError, ValueError):
            return 0
        return left if left <= LONGEST_PAUSE else 0


def spent(pause: float) -> AttemptError:
    """Returns the error that hands a job back until the pause is over."""
    message = f"The forge's rate limit is spent for another {pause:.0f} s."
    return AttemptError(ErrorKind.FORGE_RATE_LIMITED, message, retry_in=pause)


def is_limited(reply: Reply) -> bool:
    """Says whether a reply refuses for the rate limit. A 403 may also be a missing permission."""
    if reply.status != 403:
        return reply.status == 429
    return "retry-after" in reply.headers or _used_up(reply) or "rate limit" in reply.message


def pause_after(reply: Reply) -> float | None:
    """Returns the seconds to wait after a refusal, or a success that used the last request."""
    if not is_limited(reply) and not _used_up(reply):
        return None
    return min(max(1, _stated_pause(reply)), LONGEST_PAUSE)


def _used_up(reply: Reply) -> bool:
    return reply.headers.get("x-ratelimit-remaining") == "0"


def _stated_pause(reply: Reply) -> float:
    """Reads the pause from the headers. A time is measured against the server's own clock."""
    sent = _moment(reply.headers.get("date", "")) or time.time()
    after, reset = (reply.headers.get(name, "") for name in ("retry-after", "x-ratelimit-reset"))
    if after.isdecimal():
        return float(after)
    if moment := _moment(after):
        return moment - sent
    return float(reset) - sent if _used_up(reply) and reset.isdecimal() else UNSTATED_PAUSE


def _moment(date: str) -> float | None:
    try:
        return parsedate_to_datetime(date).timestamp()
    except ValueError:
        return None
