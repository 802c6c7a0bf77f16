"""The executor keeps time by two clocks, which differ only across a suspend.

`now` stops while the host is suspended, so no timeout runs out then. `lease_now` goes on, because
the queue's clock does, and a lease expires by that.
"""

import math
import time

NEVER = math.inf

now = time.monotonic


def lease_now() -> float:
    """Returns the seconds since boot, suspends included."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def booted_at() -> float:
    """Returns the time of the boot by the wall clock. It changes when that clock is stepped."""
    return time.time() - lease_now()


def from_lease_clock(moment: float) -> float:
    """Converts a time of `lease_now` into a time of `now`."""
    return now() + moment - lease_now()
