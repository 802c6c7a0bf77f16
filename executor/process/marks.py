"""Marks identify an attempt's processes after both it and its supervisor have died.

Every process of an attempt inherits two marks. One is the ownership token in its environment. The
other survives an empty environment and a new session: it is the soft limit on file locks, set to
a number made from that token. Linux hands this limit down through fork and exec, but has not
enforced it since 2.4.
"""

import resource
from contextlib import suppress

OWNERSHIP_VARIABLE = "EXECUTOR_OWNERSHIP_TOKEN"
RLIMIT_LOCKS = 10  # Python has no name for it.


def mark_self(token: str) -> None:
    """Marks this process, and so all that it starts, with the limit that stands for `token`.

    Where a hard limit forbids that, the token in the environment is the only mark.
    """
    with suppress(ValueError):
        resource.setrlimit(RLIMIT_LOCKS, (limit_for(token), resource.getrlimit(RLIMIT_LOCKS)[1]))


def limit_for(token: str) -> int:
    """Returns the number that stands for a token."""
    return 2**60 + int(token[:15], 16)
