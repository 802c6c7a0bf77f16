"""This module guesses for a Python project that pip, uv or Poetry installs."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from executor.project.guess.project import Part, Project, table, unique
from executor.project.guess.python_habits import PYTEST, Needs, learn
from executor.project.guess.shell import UNKNOWN, fault
from executor.project.guess.workflows import Habits

ACTIVATE = ". .venv/bin/activate && "
TOOLS = ".tools/venv"  # Holds uv or Poetry, where the host has none.
FOR_TESTS = ("test", "tests", "testing", "dev", "develop", "development")
REQUIREMENTS = """/requirements.txt /requirements[-_]dev.txt /requirements[-_]test*.txt
    /dev[-_]requirements.txt /test[-_]requirements.txt /test*/requirements.txt
    /requirements/test*.txt /requirements/dev.txt"""
LINTERS = (("ruff", "check"), ("ruff", "format"), ("black",), ("flake8",), ("mypy",))


def guess(project: Project, habits: Habits) -> Part | None:
    manifest, needs = project.toml("pyproject.toml"), learn(project, habits)
    is_package = project.has("setup.py") or bool(manifest.keys() & {"project", "build-system"})
    is_described = project.has("pyproject.toml", "setup.py", "tox.ini", "pytest.ini")
    has_tests = bool(project.matching("test_*.py *_test.py tests.py"))
    is_bare = project.matching("/*.py /*/__init__.py") and project.matching("/test*.py /test*/*.py")
    if not (is_described or project.matching(REQUIREMENTS) or needs.runner or is_bare):
        return None
    settings = project.text("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini")
    if not needs.runner and has_tests:
        named = settings + project.text(*project.matching(REQUIREMENTS))
        is_django = project.has("manage.py") and not re.search(r"pytest[-_]django", named)
        needs.runner = ["manage.py", "test"] if is_django else PYTEST
    part = Part(keep=[".venv/", "*.egg-info/", "__pycache__/"], prefix=ACTIVATE)
    if "--cov" in settings:
        part.keep += ["/.coverage", "/coverage.xml", "/htmlcov/"]
    if project.has("uv.lock"):
        _uv(project, manifest, needs, part)
    elif project.has("poetry.lock") or table(manifest, "tool", "poetry"):
        _poetry(project, manifest, needs, part)
    else:
        _pip(project, manifest, needs, part, is_package=is_package)
    if needs.runner:
        env = "".join(f"{name}={shlex.quote(value)} " for name, value in needs.env.items())
        name = "pytest" if _uses_pytest(needs) else "python tests"
        part.tests[name] = f"{ACTIVATE}{env}python {shlex.join(needs.runner)}"
    _add_lints(project, habits, part)
    return part


def _uv(project: Project, manifest: dict[str, Any], needs: Needs, part: Part) -> None:
    uv = _manager(project, "uv", part)
    options = sorted(needs.every)
    if table(manifest, "tool", "uv", "workspace"):
        options.append("--all-packages")
    if "--all-extras" not in options:
        options += [f"--extra={name}" for name in _chosen(needs.extras, _extras(project, manifest))]
    if "--all-groups" not in options:
        groups = _chosen(needs.groups, table(manifest, "dependency-groups"))
        options += [f"--group={name}" for name in groups if name != "dev"]
    # Unlike pip, uv leaves no bytecode, and each job's checks would compile what they import.
    part.setup.append(shlex.join([uv, "sync", "--locked", "--compile-bytecode", *options]))
    if missing := _not_locked(project.text("uv.lock"), needs):
        part.setup.append(shlex.join([uv, "pip", "install", *missing]))


def _poetry(project: Project, manifest: dict[str, Any], needs: Needs, part: Part) -> None:
    poetry, tool = _manager(project, "poetry", part), table(manifest, "tool", "poetry")
    groups = table(manifest, "dependency-groups") | table(tool, "group")
    optional = [n for n in _chosen(needs.groups, groups) if table(tool, "group", n).get("optional")]
    options = [f"--with={name}" for name in optional]
    if "--all-extras" in needs.every:
        options.append("--all-extras")
    else:
        extras = _extras(project, manifest) | table(tool, "extras")
        options += [f"--extras={name}" for name in _chosen(needs.extras, extras)]
    install = shlex.join([poetry, "install", "--no-interaction", *options])
    part.setup.append(
        f"POETRY_VIRTUALENVS_CREATE=true POETRY_VIRTUALENVS_IN_PROJECT=true {install}"
    )
    if not project.has("poetry.lock"):
        part.keep.append("/poetry.lock")
    if missing := _not_locked(project.text("poetry.lock", "pyproject.toml"), needs):
        part.setup.append(shlex.join([".venv/bin/python", "-m", "pip", "install", *missing]))


def _pip(
    project: Project, manifest: dict[str, Any], needs: Needs, part: Part, *, is_package: bool
) -> None:
    part.programs.append("python3")
    part.setup.append("python3 -m venv .venv")
    # What the tests are known to install is enough. More may be slow, or may not install at all.
    is_known = bool(needs.extras or needs.groups or needs.requirements)
    files = needs.requirements if is_known else project.matching(REQUIREMENTS)
    if not is_package and not files:
        files = project.matching("/requirements.txt")
    arguments = [word for file in unique(files) for word in ("-r", file)]
    if is_package:
        offered = _extras(project, manifest)
        extras = needs.extras if is_known else _chosen([], offered)
        extras = list(offered) if "--all-extras" in needs.every else unique(extras)
        arguments += ["-e", f".[{','.join(extras)}]" if extras else "."]
    offered = table(manifest, "dependency-groups")
    if groups := _chosen(needs.groups, offered) if needs.groups or not is_known else []:
        part.setup.append(".venv/bin/pip install 'pip>=25.1'")  # The first to know `--group`.
        arguments += [f"--group={name}" for name in groups]
    arguments += unique(needs.packages + (["pytest"] if _uses_pytest(needs) else []))
    if arguments:
        part.setup.append(shlex.join([".venv/bin/pip", "install", *arguments]))


def _add_lints(project: Project, habits: Habits, part: Part) -> None:
    """Adds the linters that CI runs, if a lock file pins them. A newer one may find new faults."""
    locked = project.text("uv.lock", "poetry.lock")
    for command in habits.ci:
        launcher, words = command.words[:2], command.words[2:]
        if launcher not in (["uv", "run"], ["poetry", "run"]) or command.folder != ".":
            continue
        for linter in LINTERS:
            line = shlex.join(words)
            is_fit = not (fault(line) or UNKNOWN.search(line) or "|" in words)
            if tuple(words[: len(linter)]) == linter and is_fit and f'"{linter[0]}"' in locked:
                part.lints.setdefault(" ".join(linter), ACTIVATE + line)


def _manager(project: Project, name: str, part: Part) -> str:
    """Returns how to call uv or Poetry. Setup installs it if the host has none."""
    if project.which(name):
        return name
    part.programs.append("python3")
    part.setup.append(f"python3 -m venv {TOOLS} && {TOOLS}/bin/pip install {name}")
    part.keep.append(f"/{TOOLS}/")
    return f"{TOOLS}/bin/{name}"


def _extras(project: Project, manifest: dict[str, Any]) -> dict[str, Any]:
    offered = dict(table(manifest, "project", "optional-dependencies"))
    section = re.search(
        r"(?ms)^\[options\.extras_require\](.*?)(^\[|\Z)", project.text("setup.cfg")
    )
    names = re.findall(r"(?m)^([\w-]+) *=", section[1]) if section else []
    script = project.text("setup.py").lower().partition("extras")[2]
    return offered | dict.fromkeys(names + re.findall(r"""["']([\w-]+)["']\]? *[:=]""", script))


def _chosen(learnt: list[str], offered: Mapping[str, object]) -> list[str]:
    """Picks the extras or groups that the tests are known to use, or else those named for it."""
    known = [name for name in unique(learnt) if name in offered]
    return known or [name for name in FOR_TESTS if name in offered]


def _not_locked(locked: str, needs: Needs) -> list[str]:
    """Lists the packages that the tests need and that the lock file does not hold."""
    wanted = unique(needs.packages + (["pytest"] if _uses_pytest(needs) else []))
    names = {each: re.split(r"[^\w.-]", each)[0].lower().replace("_", "-") for each in wanted}
    return [
        each
        for each, name in names.items()
        if not re.search(rf'(?mi)^(name = "{re.escape(name)}"|{re.escape(name)} *=)', locked)
    ]


def _uses_pytest(needs: Needs) -> bool:
    return needs.runner[:2] == PYTEST
