"""This module learns from tox, nox and CI what a Python project's tests need and how they run."""

import ast
import configparser
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from executor.model.records import replace
from executor.project.guess.project import Project, strings, table
from executor.project.guess.shell import UNKNOWN, Command, commands, values
from executor.project.guess.workflows import Habits

PYTEST = ["-m", "pytest"]
SELECTING = ("-m", "-k", "--ignore", "--ignore-glob", "--deselect", "--ds", "--import-mode", "-c")
# Other variables may hold a secret, or name a service that only CI has.
VARIABLES = ("DJANGO_SETTINGS_MODULE", "PYTHONPATH")
# A switch that turns more tests on is taken too, unless those need something outside.
TEST_SWITCH = re.compile(
    r"(?i)(?!\w*(NET|ONLINE|INTEGRATION|LIVE|REMOTE|E2E|DB|DATABASE|SKIP|NO_))\w*TESTS?\w*=(1|true)"
)
NOT_FOR_TESTS = re.compile(r"(?m)^\S*(doc|lint|typ|mypy|bench)\S*: .*")
TEST_SCRIPT = re.compile(r"(^|/)(run_?tests?|tests?)\.py$")
INSTALLERS = (("pip", "install"), ("pip3", "install"), ("uv", "sync"), ("poetry", "install"))
# These take a value that would otherwise be read as a package.
VALUED = re.compile(r"-[rcifEp]|--(?!editable|upgrade|no-|pre|user|system|quiet|force)[\w-]+")


@dataclass
class Needs:
    """Holds what is installed for the tests, and the arguments of `python` that run them."""

    extras: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    every: set[str] = field(default_factory=set)  # Options such as `--all-extras`.
    runner: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


def learn(project: Project, habits: Habits) -> Needs:
    """Returns the needs of the tox environment, nox session, CI job or task that tests the most."""
    known = [
        c for c in (*_tox(project), *_nox(project), *habits.ci, *habits.tasks) if c.folder == "."
    ]
    if not (runs := [(c, runner) for c in known if (runner := _runner(project, c))]):
        return Needs()
    test, runner = min(runs, key=lambda run: _is_narrow(run[1]))
    if _is_narrow(runner) and runner[:2] == PYTEST:
        # A job may run its suite folder by folder.
        others = (other for c, other in runs if c.job == test.job and other[:2] == PYTEST)
        runner += [w for other in others for w in _paths(project, other[2:]) if w not in runner]
    given = {
        name: value
        for name, value in test.env.items()
        if value and (name in VARIABLES or TEST_SWITCH.fullmatch(f"{name}={value}"))
    }
    needs = Needs(runner=runner, env={k: v for k, v in given.items() if not UNKNOWN.search(v)})
    for command in known:
        if command.job == test.job:
            _add_installed(project, command, needs)
    return needs


def _is_narrow(runner: list[str]) -> bool:
    """Says whether a run picks a part of the suite, as opposed to leaving a part out."""
    return any(
        not word.startswith("not ")
        if before in ("-m", "-k")
        else before not in SELECTING and "/" in word.strip("./")
        for before, word in pairwise(runner[1:])
    )


def _paths(project: Project, arguments: list[str]) -> list[str]:
    not_tests = (*SELECTING, "--cov", "--cov-config", "--rootdir")
    pairs = pairwise(["", *arguments])
    return [word for before, word in pairs if before not in not_tests and project.holds(word)]


def _runner(project: Project, command: Command) -> list[str] | None:
    if (arguments := command.after("pytest")) is not None and "--version" not in arguments:
        chosen = [word for o in SELECTING for v in values(arguments, o) for word in (o, v)]
        chosen += [word for word in arguments if word == "--doctest-modules"]
        return [*PYTEST, *chosen, *_paths(project, arguments)]
    for start in (["-m", "unittest"], ["-m", "django", "test"], ["manage.py", "test"]):
        arguments = command.after(*start)
        if arguments is not None and (start[0] == "-m" or project.has(start[0])):
            return start + ([] if UNKNOWN.search(" ".join(arguments)) else arguments)
    if {"python", "python3", "coverage"} & set(command.words[:3]):
        scripts = (w for w in command.words if TEST_SCRIPT.search(w) and project.holds(w))
        return list(scripts)[:1]
    return None


def _add_installed(project: Project, command: Command, needs: Needs) -> None:
    if (arguments := command.after("uv", "run")) is not None:
        needs.packages += values(arguments, "--with")
        _add_named(arguments, needs)
    for installer in INSTALLERS:
        if (arguments := command.after(*installer)) is None:
            continue
        _add_named(arguments, needs)
        if installer[0] == "poetry":
            needs.groups += ",".join(values(arguments, "--with")).split(",")
            needs.extras += " ".join(values(arguments, "-E", "--extras")).split()
        elif installer[0] != "uv":
            files = map(posixpath.normpath, values(arguments, "-r", "--requirement"))
            needs.requirements += filter(project.has, files)
            for before, word in pairwise(["", *arguments]):
                if own := re.fullmatch(r"(?:-e)?\./?\[([\w, .-]+)\]", word):
                    needs.extras += re.split(r"[, ]+", own[1])
                elif _is_package(word) and not VALUED.fullmatch(before):
                    needs.packages.append(word)


def _add_named(arguments: list[str], needs: Needs) -> None:
    needs.extras += values(arguments, "--extra")
    needs.groups += values(arguments, "--group", "--only-group")
    needs.every |= {"--all-extras", "--all-groups"} & set(arguments)


def _is_package(word: str) -> bool:
    """Says whether a word names a package that tests may need, unlike CI's own tools."""
    found = re.fullmatch(r"([A-Za-z][\w.-]*)(\[[\w,-]+\])? *([<>=!~;][^$`{}/]*)?", word)
    tools = r"pip|wheel|build|twine|uv|poetry|nox|tox.*|codecov|coveralls|.*\.(whl|gz|txt)"
    return bool(found and not re.fullmatch(tools, found[1]))


def _tox(project: Project) -> Iterator[Command]:
    """Yields what tox's test environments do, as if they were written for the shell."""
    for name, env in _tox_environments(project).items():
        install = ["pip", "install"]
        for line in _lines(env.get("deps")):
            install += line.split() if line.startswith("-") else [line]
        # Tests skip what a missing extra would cover, so the extras of other factors count too.
        extras = re.sub(NOT_FOR_TESTS, "", "\n".join(strings(env.get("extras"))))
        named = {
            "--extra": re.sub(r"(?m)^\S+: ", "", extras),
            "--group": env.get("dependency_groups"),
        }
        for option, value in named.items():
            for each in re.findall(r"[\w.-]+", " ".join(_lines(value))):
                install += [option, each]
        yield Command(install, job=name)
        given = env.get("set_env", env.get("setenv"))
        pairs = (line.partition("=") for line in _lines(given))
        variables = {k.strip(): v.strip() for k, _, v in pairs}
        variables |= {k: v for k, v in table(given).items() if isinstance(v, str)}
        script = env.get("commands")
        if isinstance(script, list):
            script = "\n".join(shlex.join(strings(each)) for each in script)
        folder = "".join(_lines(env.get("changedir", env.get("change_dir")))) or "."
        for command in commands("\n".join(_lines(script)), name, folder):
            yield replace(command, env=variables)


def _tox_environments(project: Project) -> dict[str, dict[str, Any]]:
    native = project.toml("tox.toml") or table(project.toml("pyproject.toml"), "tool", "tox")
    ini = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        ini.read_string(project.text("tox.ini") or "".join(strings(native.get("legacy_tox_ini"))))
    except configparser.Error:
        return {}
    base = dict(ini["testenv"]) if "testenv" in ini else table(native, "env_run_base")
    found = {"tox": base}
    for name in ("test", "tests", "py", "unit"):
        section = f"testenv:{name}"
        if own := dict(ini[section]) if section in ini else table(native, "env", name):
            found[f"tox {name}"] = base | own
    return found


def _lines(value: object) -> list[str]:
    """Returns the lines of a tox setting, without those that hold only for some other factor."""
    lines = []
    for line in "\n".join(strings(value)).replace("\\\n", " ").splitlines():
        line = re.sub(r"\{posargs:?([^{}]*)\}", r"\1", re.sub(r"(^|\s)#.*", "", line)).strip()
        line = re.sub(r"\{(toxinidir|tox_root)\}", ".", line).replace("{envpython}", "python")
        if conditional := re.fullmatch(r"([\w{},.!-]+): +(.*)", line):
            usual = r"tests?|unit|py(\{?\d.*)?|![\w.]+"
            factors = (
                all(re.fullmatch(usual, factor) for factor in choice.split("-"))
                for choice in re.split(r",(?![^{]*\})", conditional[1])
            )
            # Lines for several versions of Python may pin one package in several ways.
            is_pinned_by_version = re.search(r"\d", conditional[1]) and re.search(r"[<=>]", line)
            line = conditional[2] if any(factors) and not is_pinned_by_version else ""
        lines += [line] if line else []
    return lines


def _nox(project: Project) -> Iterator[Command]:
    """Yields the literal calls of nox's test sessions. The file is parsed, and never run."""
    try:
        module = ast.parse(project.text("noxfile.py"))
    except (SyntaxError, ValueError):
        return
    for session in module.body:
        if not (isinstance(session, ast.FunctionDef) and re.match(r"test|unit", session.name)):
            continue
        for call in ast.walk(session):
            if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
                continue
            words = strings([a.value if isinstance(a, ast.Constant) else "$" for a in call.args])
            start = {"install": ["pip", "install"], "run": [], "run_install": []}
            if call.func.attr == "dependency_groups":
                words = ["uv", "sync", *(f"--group={name}" for name in words)]
                yield Command(words, job=f"nox {session.name}")
            elif call.func.attr in start:
                yield Command(start[call.func.attr] + words, job=f"nox {session.name}")
