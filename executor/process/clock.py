"""The two clocks. Leases run on through a suspend, as the queue's do; every other timer stops."""

import math
import time

NEVER = math.inf

now = time.monotonic


def lease_now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def from_lease_clock(moment: float) -> float:
    return now() + moment - lease_now()
