"""The HTTP client and the server agree on these bodies, besides the model's own types."""

from typing import Annotated

from msgspec import Meta, Struct

from executor.model.fields import MAX_PROMPT, MAX_SAID

LONGEST_POLL = 25.0  # Within the idle limit of common proxies.
UPLOAD_HEADER = "Executor-Upload"  # Names the parts that stand for the body of a request.
STILL_WORKING = 409  # The status for an upload that the server has begun and not finished.
NO_NUL = r"^[^\x00]*$"

Count = Annotated[int, Meta(ge=0, le=2**53)]
Seconds = Annotated[float, Meta(ge=0, le=1e12)]
Name = Annotated[str, Meta(max_length=1024, pattern=NO_NUL)]
Note = Annotated[str, Meta(max_length=MAX_PROMPT, pattern=NO_NUL)]
Timeout = Annotated[float, Meta(gt=0, le=1e12)]


class Message(Struct, forbid_unknown_fields=True):
    """A request refuses unknown fields, so that a misspelt one is not ignored."""


class Jobs(Message):
    ids: list[int]


class Retry(Jobs):
    note: Note | None = None
    timeout: Timeout | None = None


class Batch(Message):
    name: Name


class RetryBatch(Batch):
    note: Note | None = None
    timeout: Timeout | None = None


class Words(Message):
    id: int
    text: Annotated[str, Meta(max_length=MAX_SAID, pattern=r"^\s*[^\s\x00][^\x00]*$")]


class Hold(Jobs):
    held: bool = True


class Forget(Jobs):
    age: Seconds


class Drain(Message):
    host: Name


class Pause(Drain):
    paused: bool = True


class Stamps(Message):
    stamps: list[tuple[int, int]]


class Part(Message):
    """Carries the bytes from `offset` on of a request's body, which is compressed as a whole."""

    upload: Name
    offset: Count
    data: bytes


class Poll(Message):
    """Asks to wait for news. If it names no host, every change to the queue is news."""

    host: Name | None = None
    cursor: Name = ""  # From the last answer.
    wait: Annotated[float, Meta(ge=0, le=LONGEST_POLL)] = 0


class News(Struct):
    """Answers a poll. `ring` says whether an exchange may now bring something."""

    ring: bool
    cursor: str


class Patch(Struct):
    diff: str | None


class Problem(Struct):
    """Says why a request was refused or failed."""

    error: str
