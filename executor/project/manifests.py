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
from collections.abc import Callable, Container
from copy import deepcopy
from difflib import SequenceMatcher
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
NPM_FOLDER = re.compile(r"(file|link|portal):|\.{0,2}/")
NPM_GROUPS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
# How lock files, requirements and pyproject.toml say that a package comes from a path.
LOCAL_SOURCE = re.compile(
    r"""\bfile:\S+ | "resolved":\ "(?!https?:|git)[^"]*
      | \b(?:directory|editable|path)\ *=\ *["'][^"']*
      | ^(?:-e|--editable|-f|--find-links|\.{1,2}/).*""",
    re.MULTILINE | re.VERBOSE,
)
SOURCE_NAME = re.compile(r"(?:.*/)?([\w-]+)\.(?:[cho]|cc|[ch]pp|cxx|lo)")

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


def adds_local_package(base: str, changed: str) -> bool:
    """Says whether a list of dependencies now takes a package from a path that it did not before.

    Such a package is the worker's own code, and can replace a runner or plug into it.
    """
    return not set(LOCAL_SOURCE.findall(changed)) <= set(LOCAL_SOURCE.findall(base))


def with_new_sources(base: str, changed: str, stems: Container[str]) -> str:
    """Returns the base's build file, with only those edits that list a new source.

    `stems` has the names of the new sources, without folder or extension. The new code would not
    build without them.
    """

    def is_new(word: str) -> bool:
        return bool((source := SOURCE_NAME.fullmatch(word)) and source[1] in stems)

    def rest(words: list[str]) -> list[str]:
        return [word for word in words if word.strip("\\'\", \t\r\n") and not is_new(word)]

    old, new = (re.findall(r"""[^\s()\[\]'",\\]+|\s+|.""", text) for text in (base, changed))
    if not any(map(is_new, new)):
        return base
    restored = []
    for _, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        theirs, ours = old[start:end], new[new_start:new_end]
        restored += ours if any(map(is_new, ours)) and rest(ours) == rest(theirs) else theirs
    return "".join(restored)


def _package_json(base: str, changed: str) -> str:
    old, new = json.loads(base or "{}"), json.loads(changed)
    restored = _with_keys(PACKAGE_JSON, old, new)
    known = {name: source for group in NPM_GROUPS for name, source in old.get(group, {}).items()}
    for group in NPM_GROUPS:
        for name, source in new.get(group, {}).items():
            before = old.get(group, {}).get(name) or known.get(name)
            if before and source != before and NPM_STAND_IN.match(source):
                restored[group][name] = before
            elif not before and NPM_FOLDER.match(source):
                del restored[group][name]  # Its programs would come first on a script's PATH.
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
