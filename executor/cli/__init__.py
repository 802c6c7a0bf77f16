"""This package holds the two commands. They parse and print, and leave the work to `client`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting() -> Iterator[None]:
    """Spares imports the search for garbage, which only slows a start: their objects all last."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
