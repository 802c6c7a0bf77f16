"""This module puts together a request whose body came ahead of it, in compressed parts."""

import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fastapi import HTTPException

from executor.model.errors import InputError
from executor.queue.http.messages import STILL_WORKING
from executor.queue.protocol import QueueError
from executor.queue.store import uploads
from executor.queue.store.store import Store
from executor.queue.store.uploads import Upload


class Uploads:
    """Performs each upload once at a time on this server.

    A proxy may give up on a request that takes minutes. The client then asks again, and must not
    start the same work a second time.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._under_way: set[Upload] = set()

    def perform(self, upload: Upload, limit: int, handle: Callable[[bytearray], Any]) -> Any:
        """Returns what `handle` makes of the body, or else the upload's receipt."""
        with self._alone(upload):
            with self._store.transaction(write=False) as tx:
                receipt, parts = uploads.receipt(tx, upload), uploads.parts(tx, upload)
            if receipt is not None:
                return receipt
            try:
                answer = handle(_joined(parts, limit))
            except (InputError, HTTPException):
                self._remove(upload)
                raise
            self._remove(upload)  # After an outage they stay, for the client to ask again.
            return answer

    @contextmanager
    def _alone(self, upload: Upload) -> Iterator[None]:
        with self._lock:
            if upload in self._under_way:
                raise HTTPException(STILL_WORKING, "this upload is still being worked on")
            self._under_way.add(upload)
        try:
            yield
        finally:
            self._under_way.remove(upload)

    def _remove(self, upload: Upload) -> None:
        with suppress(QueueError), self._store.transaction(write=True, alone=False) as tx:
            uploads.remove(tx, upload)


def too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"the request is over the limit of {limit:,} bytes")


def _joined(parts: list[bytes], limit: int) -> bytearray:
    body, stream = bytearray(), zlib.decompressobj()
    for part in parts:
        try:
            body += stream.decompress(part, limit + 1 - len(body))
        except zlib.error as error:
            raise InputError(f"the upload cannot be read: {error}") from None
        if len(body) > limit:
            raise too_large(limit)
    if not stream.eof:
        raise HTTPException(503, "parts of the upload are missing: send it again")
    return body
