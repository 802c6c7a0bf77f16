"""This module guesses a first policy for a repository, from the files that git tracks.

Whatever a guessed command leaves in the tree is named in `keep`, since git may not ignore it.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import filter as matching
from pathlib import Path
from typing import Any

from executor.config.policy import Policy
from executor.config.text_files import parse_toml, read_text
from executor.model.errors import InputError
from executor.model.job import Check

MAX_MANIFEST = 16 * 2**20
DEVELOPMENT_EXTRAS = ("dev", "test", "tests", "testing")
REQUIREMENTS = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt")


@dataclass(frozen=True)
class Project:
    root: Path
    tracked: Collection[str]

    def has(self, *names: str) -> bool:
        return any(name in self.tracked for name in names)

    def text(self, name: str) -> str:
        return read_text(self.root / name, MAX_MANIFEST) if self.has(name) else ""


def guess_policy(project: Project) -> Policy:
    parts = [part for guess in (_python, _node, _cargo, _go, _java) if (part := guess(project))]
    return Policy(
        setup=[command for part in parts for command in part.setup],
        checks=[check for part in parts for check in part.checks or ()] or _make_checks(project),
        keep=list(dict.fromkeys(pattern for part in parts for pattern in part.keep)),
    )


def _checks(*commands: str) -> list[Check]:
    return [Check(name=command, run=command) for command in commands]


def _python(project: Project) -> Policy | None:
    if not project.has("pyproject.toml", "setup.py", *REQUIREMENTS):
        return None
    manifest = parse_toml(project.text("pyproject.toml"), "pyproject.toml")
    names = [path.rpartition("/")[2] for path in project.tracked]
    has_tests = bool(matching(names, "test_*.py") or matching(names, "*_test.py"))
    if project.has("uv.lock"):
        setup, pytest = ["uv sync --locked"], "uv run --locked --with pytest python -m pytest"
    elif project.has("poetry.lock"):
        setup = ["POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"]
        pytest = ".venv/bin/python -m pytest"
    else:
        setup = ["python3 -m venv .venv"]
        if wanted := _pip_arguments(project, manifest) + (["pytest"] if has_tests else []):
            setup.append(f".venv/bin/pip install {' '.join(wanted)}")
        pytest = ".venv/bin/python -m pytest"
    keep = [".venv/", "*.egg-info/", "__pycache__/"]
    return Policy(setup=setup, keep=keep, checks=_checks(pytest) if has_tests else [])


def _pip_arguments(project: Project, manifest: dict[str, Any]) -> list[str]:
    arguments = [f"-r {name}" for name in REQUIREMENTS if project.has(name)]
    if project.has("setup.py") or manifest.keys() & {"project", "build-system"}:
        offered = _table(_table(manifest, "project"), "optional-dependencies")
        extras = ",".join(name for name in DEVELOPMENT_EXTRAS if name in offered)
        arguments.append(f"-e '.[{extras}]'" if extras else "-e .")
    return arguments


def _table(document: object, name: str) -> dict[str, Any]:
    found = document.get(name) if isinstance(document, dict) else None
    return found if isinstance(found, dict) else {}


def _node(project: Project) -> Policy | None:
    if not project.has("package.json"):
        return None
    try:
        scripts = _table(json.loads(project.text("package.json")), "scripts")
    except json.JSONDecodeError as error:
        raise InputError(f"package.json: is not valid JSON: {error}") from None
    # `npm init` writes a test script that only fails.
    real = [name for name, script in scripts.items() if "no test specified" not in str(script)]
    install, keep = _node_install(project)
    tool = install.split()[0]
    checks = _checks(*(f"{tool} run {n}" for n in ("lint", "typecheck", "test") if n in real))
    return Policy(setup=[install], keep=["node_modules/", *keep], checks=checks)


def _node_install(project: Project) -> tuple[str, list[str]]:
    """Returns an install command that writes no lock file, and what it makes beside the modules."""
    if project.has("pnpm-lock.yaml"):
        return "pnpm install --frozen-lockfile", []
    if project.has("yarn.lock") and project.has(".yarnrc.yml"):
        return "yarn install --immutable", [".yarn/", ".pnp.*"]
    if project.has("yarn.lock"):
        return "yarn install --frozen-lockfile", []
    return "npm install --no-save", []  # `npm ci` would throw the kept modules away.


def _cargo(project: Project) -> Policy | None:
    if not project.has("Cargo.toml"):
        return None
    locked, keep = (" --locked", []) if project.has("Cargo.lock") else ("", ["/Cargo.lock"])
    return Policy(
        setup=[f"cargo fetch{locked}"],
        keep=["/target/", *keep],
        checks=_checks(f"cargo test --workspace{locked}"),
    )


def _go(project: Project) -> Policy | None:
    if not project.has("go.mod"):
        return None
    return Policy(setup=["go mod download"], checks=_checks("go vet ./...", "go test ./..."))


def _java(project: Project) -> Policy | None:
    if project.has("pom.xml"):
        maven = "./mvnw" if project.has("mvnw") else "mvn"
        return Policy(keep=["/target/"], checks=_checks(f"{maven} --batch-mode verify"))
    if project.has("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"):
        gradle = "./gradlew" if project.has("gradlew") else "gradle"
        return Policy(keep=["/.gradle/", "/build/"], checks=_checks(f"{gradle} --no-daemon check"))
    return None


def _make_checks(project: Project) -> list[Check]:
    rules = "\n".join(map(project.text, ("GNUmakefile", "makefile", "Makefile")))
    targets = [name for name in ("test", "check") if re.search(rf"(?m)^{name} *:(?!:?=)", rules)]
    return _checks(*(f"make {name}" for name in targets[:1]))
