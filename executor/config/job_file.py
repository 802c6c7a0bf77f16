"""Job files in JSON, JSON Lines or TOML, read into raw jobs that know their place."""

import re
from collections.abc import Iterator
from itertools import islice

from executor.config.json_jobs import JsonJobs, RawJob
from executor.config.reading import parse_toml, place_of, read_text
from executor.model.errors import InputError

MAX_FILE = 256 * 2**20
MAX_JOBS = 1_000_000


def read_jobs(path: str) -> list[RawJob]:
    text, name = read_text(path, MAX_FILE), place_of(path)
    if not text or text.isspace():
        raise InputError(f"{name}, line 1: the file is empty")
    # Only JSON Lines puts these together, so most oversized files are refused unparsed.
    if text.count("}\n{") + text.count("}\r\n{") >= MAX_JOBS:
        raise _too_many(name)
    found = iter(JsonJobs(text, name)) if _is_json(path, text) else _toml_jobs(text, name)
    jobs = list(islice(found, MAX_JOBS + 1))
    if len(jobs) > MAX_JOBS:
        raise _too_many(name)
    if not jobs:
        raise InputError(f"{name}: the file holds no jobs")
    return jobs


def _too_many(name: str) -> InputError:
    return InputError(f"{name}: holds more than the limit of {MAX_JOBS:,} jobs; split it")


def _is_json(path: str, text: str) -> bool:
    if path.lower().endswith((".json", ".jsonl", ".ndjson", ".toml")):
        return not path.lower().endswith(".toml")
    # TOML never starts with a brace, and a bracket there opens a header such as [[jobs]].
    return bool(re.match(r"\s*(?:\{|\[(?!\[?[ \t]*[A-Za-z]))", text))


def _toml_jobs(text: str, name: str) -> Iterator[RawJob]:
    table = parse_toml(text, name)
    if slip := next((key for key in table if key != "jobs" == key.strip().lower()), None):
        raise InputError(f"{name}: {slip}: unknown field; did you mean 'jobs'?")
    if table and "jobs" not in table:
        yield name, table
        return
    jobs = table.pop("jobs", [])
    if table:
        raise InputError(f"{name}: {next(iter(table))}: must lie inside one of the [[jobs]]")
    if not isinstance(jobs, list):
        raise InputError(f"{name}: jobs: must be a list: start each job with [[jobs]]")
    for number, job in enumerate(jobs, 1):
        yield f"{name}, job {number}", job
