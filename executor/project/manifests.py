"""This module handles files that hold test settings beside things that a change may freely edit.

A manifest lists dependencies beside its scripts, and a Rust source holds its own tests. For such
a file, "the base's version" means the changed file with just the base's test settings put back.
"""

import configparser
import io
import json
import posixpath
import re
import tomllib
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import tomli_w

Table = dict[str, Any]

PACKAGE_JSON = """scripts config mocha jest ava tap nyc c8 vitest babel eslintConfig eslintIgnore
    prettier standard xo tsd workspaces packageManager overrides resolutions pnpm wireit"""
PYPROJECT = """project.entry-points.pytest11 project.scripts build-system.build-backend
    build-system.backend-path tool.pytest tool.coverage tool.tox tool.ruff tool.mypy tool.pyright
    tool.pylint tool.flake8 tool.black tool.isort tool.hatch.envs tool.pdm.scripts tool.poe
    tool.taskipy tool.pixi.tasks tool.poetry.plugins.pytest11 tool.poetry.scripts"""
CARGO = """test lib.test lib.doctest lib.harness bin package.autotests package.build profile
    lints features.default workspace.members workspace.default-members workspace.exclude
    workspace.lints"""
SETUP_CFG = re.compile(r"tool:|coverage|flake8|mypy|pylint|tox|testenv|aliases|options\.entry")
# A dependency that is given one of these is no longer the package that its name says.
NPM_STAND_IN = re.compile(r"(file|link|portal|npm|git\S*|https?):|\.{0,2}/")

# In these files, all but the matching parts can change how tests run.
SETUP_PY = r"\b(?:\w+_requires?|version)\s*=\s*(?:\[.*?\]\s*[,)]|\{.*?\}|\S+)"
POM = r"<dependencies>.*?</dependencies>|<(?:[\w.-]+\.)?version>[^<]*<"
GRADLE = r"(?m)^dependencies \{.*?^\}|^version\b[^\n]*"
RUST_TESTS = re.compile(r"(?m)^(?:#\[cfg\(.*\btest\b.*\n)+(?:#\[.*\n)*(?:pub )?mod \w+(?: \{|;)")


def is_mixed(path: str) -> bool:
    """Says whether a file can hold test settings beside other things."""
    return path.endswith(".rs") or posixpath.basename(path) in _RESTORERS


def with_test_settings(path: str, base: str, changed: str) -> str:
    """Returns the changed file with the base's test settings: the same text, if it has those.

    Where either version cannot be parsed, all of the base's is returned.
    """
    restore = _RESTORERS.get(posixpath.basename(path), _rust)
    try:
        return restore(base, changed)
    except (ValueError, TypeError, AttributeError, RecursionError, configparser.Error):
        return base


def _package_json(base: str, changed: str) -> str:
    old, new = json.loads(base or "{}"), json.loads(changed)
    restored = _with_keys(PACKAGE_JSON, old, new)
    for group in ("dependencies", "devDependencies"):
        for name, source in new.get(group, {}).items():
            before = old.get("dependencies", {}).get(name) or old.get("devDependencies", {}).get(
                name
            )
            if before and source != before and NPM_STAND_IN.match(source):
                restored[group][name] = before
    return changed if restored == new else json.dumps(restored, indent=2)


def _toml(keys: str, base: str, changed: str) -> str:
    new = tomllib.loads(changed)
    restored = _with_keys(keys, tomllib.loads(base), new)
    return changed if restored == new else tomli_w.dumps(restored)


def _with_keys(keys: str, old: Table, new: Table) -> Table:
    """Returns a copy of `new` that has what `old` has at each of these dotted keys."""
    restored = deepcopy(new)
    for key in keys.split():
        *steps, last = key.split(".")
        source, target = old, restored
        for step in steps:
            source = source.get(step, {})
        for step in steps:
            target = target.setdefault(step, {}) if last in source else target.get(step, {})
        if last in source:
            target[last] = source[last]
        else:
            target.pop(last, None)
    return restored


def _setup_cfg(base: str, changed: str) -> str:
    old, new = (configparser.RawConfigParser() for _ in range(2))
    old.read_string(base)
    new.read_string(changed)
    theirs, ours = (
        {name: dict(each[name]) for name in each if SETUP_CFG.match(name)} for each in (old, new)
    )
    if theirs == ours:
        return changed
    for name in ours:
        new.remove_section(name)
    new.read_dict(theirs)
    new.write(text := io.StringIO())
    return text.getvalue()


def _all_but(free: str, base: str, changed: str) -> str:
    """Returns the base's text, with each part that matches `free` taken from the change."""
    pattern = re.compile(free, re.DOTALL)
    if pattern.sub("", base).split() == pattern.sub("", changed).split():
        return changed
    parts = pattern.findall(changed)
    if len(parts) != len(pattern.findall(base)):
        return base
    return pattern.sub(lambda _: parts.pop(0), base)


def _rust(base: str, changed: str) -> str:
    """Puts back the base's test module, which by custom is the last thing in its file."""
    if not (old := RUST_TESTS.search(base)):
        return changed
    new = RUST_TESTS.search(changed) or re.search(r"(?m)^(#\[.*\n)*mod tests?\b|\Z", changed)
    assert new
    if old[0].endswith(";"):  # The tests lie in a file of their own, and only this line loads them.
        return changed if old[0] in changed else changed.replace(new[0], "") + f"\n{old[0]}\n"
    return changed[: new.start()] + base[old.start() :]


_RESTORERS: dict[str, Callable[[str, str], str]] = {
    "package.json": _package_json,
    "pyproject.toml": partial(_toml, PYPROJECT),
    "Cargo.toml": partial(_toml, CARGO),
    "setup.cfg": _setup_cfg,
    "setup.py": partial(_all_but, SETUP_PY),
    "pom.xml": partial(_all_but, POM),
    "build.gradle": partial(_all_but, GRADLE),
    "build.gradle.kts": partial(_all_but, GRADLE),
}
