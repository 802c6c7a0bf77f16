"""This module joins what each ecosystem guesses into one policy."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from pathspec import GitIgnoreSpec

from executor.config.policy import Policy
from executor.model.job import Check
from executor.model.records import replace
from executor.project.guess import autotools, cargo, cmake, go, java, meson, node, python, tasks
from executor.project.guess.project import Part, Project, unique
from executor.project.guess.workflows import Habits, read_habits

LANGUAGES = (python.guess, node.guess, cargo.guess, go.guess, java.guess)
# A project may offer several of these for the same sources, so only one is taken.
BUILD_SYSTEMS = {"cmake": cmake.guess, "meson": meson.guess, "configure": autotools.guess}
MANIFESTS = """pyproject.toml setup.py requirements.txt package.json Cargo.toml go.mod pom.xml
    build.gradle build.gradle.kts CMakeLists.txt meson.build"""
HALVES = ("backend", "frontend", "server", "client", "web", "ui", "api")
NOT_THE_PRODUCT = re.compile(
    r"(?i)(^|/)(\.|_|doc|example|sample|demo|bench|test|fixture|vendor|third|extern|deps|fuzz"
    r"|template|contrib|node_modules|website|script|tool)"
)
# The checks' timeouts come out of the worker's time, and a job has an hour by default.
MINUTES_FOR_ALL, MINUTES_FOR_TESTS, MINUTES_FOR_LINT = 20, 15, 3


@dataclass(frozen=True)
class Guess:
    """Holds a guessed policy, and what its user should know of it."""

    policy: Policy
    notes: list[str]


def guess_policy(project: Project) -> Guess:
    habits = read_habits(project)
    parts = _parts(project, habits)
    parts += _parts_below(project, habits, parts)
    if any(part.tests for part in parts):
        # A manifest with nothing to check is there for the manual or for a formatter.
        notes = [note for part in parts for note in part.notes]
        parts = [part for part in parts if part.tests or part.lints]
    else:
        fallback, prefix = tasks.guess(project, habits), "".join(part.prefix for part in parts)
        fallback.tests = {name: prefix + run for name, run in fallback.tests.items()}
        parts.append(fallback)
        notes = [note for part in parts for note in part.notes]
        if not fallback.tests and any(part.lints for part in parts):
            notes.append("No tests were found, so the checks only read the code. Add yours.")
    needed = unique([program for part in parts for program in part.programs])
    if missing := [program for program in needed if not project.which(program)]:
        notes.append(f"Install what these commands need and PATH lacks: {', '.join(missing)}.")
    policy = Policy(
        setup=[command for part in parts for command in part.setup],
        checks=_checks(parts) or None,  # An empty list would say that there are none on purpose.
        keep=unique(list(_untracked(project, [each for part in parts for each in part.keep]))),
    )
    return Guess(policy, unique(notes))


def _parts(project: Project, habits: Habits) -> list[Part]:
    parts = [part for guess in LANGUAGES if (part := guess(project, habits))]
    builds = {
        name: part for name, guess in BUILD_SYSTEMS.items() if (part := guess(project, habits))
    }
    # One that this host can run comes first, then one that CI uses.
    usable = sorted(
        (name for name in builds if builds[name].tests),
        key=lambda name: (
            not all(map(project.which, builds[name].programs)),
            not habits.calls(name),
        ),
    )
    return parts + [builds[name] for name in usable[:1]]


def _parts_below(project: Project, habits: Habits, at_root: list[Part]) -> list[Part]:
    """Guesses for projects in folders of their own, such as `backend` and `frontend`."""
    folders = unique([posixpath.dirname(path) for path in project.matching(MANIFESTS)])
    is_tested = any(part.tests for part in at_root)
    if not is_tested and tasks.guess(project, habits).tests and not set(folders) & set(HALVES):
        return []
    taken = {program for part in at_root if part.tests for program in part.keep + part.programs}
    parts, done = [], list[str]()
    for folder in sorted(filter(None, folders)):
        is_nested = folder.count("/") > 1 or posixpath.dirname(folder) in done
        if is_nested or NOT_THE_PRODUCT.search(folder) or (is_tested and folder not in HALVES):
            continue
        for part in _parts(project.below(folder), habits.within(folder)):
            # A workspace at the root already covers its members.
            if part.tests and not taken & {*part.keep, *part.programs}:
                parts.append(_moved(part, folder))
                done.append(folder)
    return parts


def _moved(part: Part, folder: str) -> Part:
    enter, literal = f"cd {shlex.quote(folder)} && ", re.sub(r"[][*?\\]", r"\\\g<0>", folder)

    def inside(command: str) -> str:
        return enter + (f"({command})" if "||" in command else command)

    return replace(
        part,
        setup=list(map(inside, part.setup)),
        tests={f"{folder}: {name}": inside(run) for name, run in part.tests.items()},
        lints={f"{folder}: {name}": inside(run) for name, run in part.lints.items()},
        keep=[f"/{literal}{each}" if each.startswith("/") else each for each in part.keep],
    )


def _checks(parts: list[Part]) -> list[Check]:
    """Lists the quick checks first, and shares the time out so that most is left to the worker."""
    found = [(*check, MINUTES_FOR_LINT) for part in parts for check in part.lints.items()]
    found += [(*check, MINUTES_FOR_TESTS) for part in parts for check in part.tests.items()]
    wanted = max(MINUTES_FOR_ALL, sum(minutes for *_, minutes in found))
    shares = [60 * minutes * MINUTES_FOR_ALL // wanted for *_, minutes in found]
    return [
        Check(name=name, run=run, timeout=float(seconds // 60 * 60 or max(seconds, 1)))
        for (name, run, _), seconds in zip(found, shares, strict=True)
    ]


def _untracked(project: Project, patterns: list[str]) -> Iterator[str]:
    """Yields each pattern that covers no tracked file, if need be for the root alone."""
    for pattern in unique(patterns):
        for form in unique([pattern, f"/{pattern.removeprefix('/')}"]):
            if not any(GitIgnoreSpec.from_lines([form]).match_files(project.tracked)):
                yield form
                break
