"""This module reads and writes durations, sizes and counts as people do."""

import re
from typing import Annotated

from executor.model.fields import Rule, shown

MAX_DURATION = 365 * 86400
MAX_SIZE = 2**60

_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = rf"({_NUMBER}) *(ms|s|m|h|d) *"


def parse_delay(value: object) -> float:
    """Reads seconds from a number, or from text such as `90s` or `1h30m`. Zero is allowed."""
    seconds = _seconds_in(value.strip().lower()) if isinstance(value, str) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
        raise ValueError(f"{shown(value)} is not a duration: write seconds, or 90s, 15m, 1h30m")
    if seconds > MAX_DURATION:
        raise ValueError(f"{shown(value)} is longer than the limit of {MAX_DURATION // 86400}d")
    return float(seconds)


def parse_duration(value: object) -> float:
    """Reads seconds as `parse_delay` does, but refuses zero."""
    if not (seconds := parse_delay(value)):
        raise ValueError("must be longer than zero")
    return seconds


def _seconds_in(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART})+", text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))


def format_duration(seconds: float) -> str:
    """Writes seconds in the form that `parse_duration` reads."""
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "m"), (rest, "s")]
    return "".join(f"{number}{unit}" for number, unit in parts if number)


def counted(count: int, noun: str) -> str:
    """Writes a number with its noun, as in "1 file" and "1,200 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def parse_size(value: object) -> int:
    """Reads bytes from a number, or text such as `512MB` (powers of 1000) or `2GiB` (of 1024)."""
    size = _bytes_in(value.strip().lower()) if isinstance(value, str) else value
    if type(size) is not int or not 0 <= size <= MAX_SIZE:
        raise ValueError(f"{shown(value)} is not a size: write bytes, or 512MB, 2GiB")
    return size


def _bytes_in(text: str) -> int | None:
    if not (match := re.fullmatch(rf"({_NUMBER}) *(?:([kmgt])(i?))?b?", text)):
        return None
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


Duration = Annotated[float, Rule(parse_duration)]
Delay = Annotated[float, Rule(parse_delay)]
Size = Annotated[int, Rule(parse_size)]
