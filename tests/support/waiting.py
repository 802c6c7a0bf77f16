import time


def until(condition, timeout=30, what=None):
    """Wait for a condition, and give its value."""
    give_up = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > give_up:
            raise AssertionError(f"waited {timeout}s in vain for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
