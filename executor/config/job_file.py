"""This module reads job files in JSON, JSON Lines or TOML.

Jobs are read one at a time, so that each knows its line and a limit can stop the reading early.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from executor.config.text_files import lookalike_at, parse_toml, place_of, read_text
from executor.model.errors import InputError
from executor.model.fields import shown

RawJob = tuple[str, object]  # Its place, and what was written there.

_SPACE = re.compile(r"\s*")
_WRAPPER = re.compile(r'\{\s*"jobs"\s*:')
_CUT_OFF = "the file ends in the middle of its JSON; was it cut off?"


class JsonJobs:
    """Reads objects, arrays of them and `{"jobs": [...]}`, in any sequence: JSON Lines is one."""

    def __init__(self, text: str, name: str) -> None:
        self._text, self._name = text.rstrip(), name
        self._position, self._line = 0, 1
        self._decoder = json.JSONDecoder(object_pairs_hook=_without_duplicates)
        self._advance(0)

    def __iter__(self) -> Iterator[RawJob]:
        while self._position < len(self._text):
            if wrapper := _WRAPPER.match(self._text, self._position):
                self._advance(wrapper.end())
                self._expect("[", "jobs: must be a list")
                yield from self._rest_of_array()
                self._expect("}", 'nothing may stand beside "jobs"')
            elif self._take("["):
                yield from self._rest_of_array()
            else:
                yield self._place, self._value()

    @property
    def _place(self) -> str:
        return f"{self._name}, line {self._line}"

    def _rest_of_array(self) -> Iterator[RawJob]:
        number = 0
        while not self._take("]"):
            if number:
                self._expect(",", "is not valid JSON: expected ',' or ']' after a job")
            number += 1
            yield f"{self._place}, job {number}", self._value()

    def _value(self) -> object:
        try:
            value, end = self._decoder.raw_decode(self._text, self._position)
        except json.JSONDecodeError as error:
            raise self._syntax_error(error) from None
        except ValueError as error:
            raise InputError(f"{self._place}: {error}") from None
        except RecursionError:
            raise InputError(f"{self._place}: is nested too deeply") from None
        self._advance(end)
        return value

    def _syntax_error(self, error: json.JSONDecodeError) -> InputError:
        place = f"{self._name}, line {error.lineno}"
        if error.pos >= len(self._text) or error.msg.startswith("Unterminated"):
            return InputError(f"{place}: {_CUT_OFF}")
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        if error.lineno != self._line:
            cause += f", in the job that starts on line {self._line}"
        hint = lookalike_at(self._text, error.lineno, error.colno)
        return InputError(f"{place}: is not valid JSON: {cause}{hint}")

    def _expect(self, mark: str, cause: str) -> None:
        if not self._take(mark):
            ended = self._position >= len(self._text)
            raise InputError(f"{self._place}: {_CUT_OFF if ended else cause}")

    def _take(self, mark: str) -> bool:
        if found := self._text.startswith(mark, self._position):
            self._advance(self._position + 1)
        return found

    def _advance(self, position: int) -> None:
        """Moves to the first character from `position` on that is not white space."""
        space = _SPACE.match(self._text, position)
        assert space is not None
        self._line += self._text.count("\n", self._position, space.end())
        self._position = space.end()


def _without_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    table = dict(pairs)
    if len(table) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"duplicate key {shown(name)}: write it once")
    return table


MAX_FILE = 256 * 2**20
MAX_JOBS = 1_000_000


def read_jobs(path: str) -> list[RawJob]:
    """Reads the jobs in a file, not yet validated, each with its place."""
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
