"""Runs unattended jobs against git repositories, and publishes only what passed its checks.

`executor.connect()` opens the Python client. The guard and every command import this module, so it
imports nothing itself: the client is loaded when one of its names is first used. Type checkers
find those names through `__init__.pyi`.
"""

__version__ = "0.2.0.dev0"
__all__ = [
    *("connect", "Client", "JobFields", "CheckFields", "job_view"),
    *("JobRecord", "JobState", "ErrorKind", "HostRecord", "Patch"),
    *("BatchRow", "BatchRecord", "ScheduleRecord"),
    *("InputError", "TokenRefused", "QueueError", "WaitTimeout"),
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'executor' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("executor.client.public"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
