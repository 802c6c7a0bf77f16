"""This module reads the points in time that users name, such as a job's `not_before`."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

from executor.model.fields import Rule, shown
from executor.model.quantities import parse_delay


def parse_moment(value: object) -> str:
    """Reads a date and time, the next such time of day, or a delay from now.

    A time with no offset is this machine's. The result is RFC 3339 in UTC, so it means the same
    wherever and whenever it is read again.
    """
    try:
        moment = _moment(_typed(value.strip()) if isinstance(value, str) else value)
        if moment.microsecond:  # Up, since the job may not start early.
            moment = moment.replace(microsecond=0) + timedelta(seconds=1)
        return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")
    except (ValueError, OverflowError):
        forms = "2030-01-31T22:00+01:00, 22:00, or a delay such as 2h"
        raise ValueError(f"{shown(value)} is not a time: write {forms}") from None


def _typed(text: str) -> datetime | time | timedelta:
    if re.match("[0-9]{4}-", text):
        return datetime.fromisoformat(text.upper())
    if re.match("[0-9]{1,2}:", text):
        return time.fromisoformat(text.upper() if text[2:3] == ":" else f"0{text.upper()}")
    if not text[-1:].isalpha():
        raise ValueError("a bare number could be an hour, a delay or a second of the epoch")
    return timedelta(seconds=parse_delay(text))


def _moment(value: object) -> datetime:
    match value:
        case datetime():
            return value
        case date():
            return datetime.combine(value, time())
        case timedelta():
            return datetime.now(UTC) + value
        case time():
            now = datetime.now(value.tzinfo)
            today = datetime.combine(now, value)
            return today if today > now else today + timedelta(days=1)
    raise ValueError("not a time")


Moment = Annotated[str, Rule(parse_moment)]
