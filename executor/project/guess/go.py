"""This module guesses for a Go module or workspace."""

import posixpath
import re
import shlex

from executor.project.guess.project import Part, Project
from executor.project.guess.shell import values
from executor.project.guess.workflows import Habits


def guess(project: Project, habits: Habits) -> Part | None:
    if not project.has("go.mod", "go.work"):
        return None
    # `./...` stops at the edge of a module, so each of a workspace's is named.
    used = re.findall(r"(?m)^\s*(?:use\s+)?(\.\S*)\s*(?://.*)?$", project.text("go.work"))
    packages = shlex.join(posixpath.join(folder, "...") for folder in used or ["."])
    options = min(map(_options, habits.calls("go", "test")), key=len, default="")
    part = Part(tests={"go test": f"go test {options}{packages}"}, programs=["go"])
    if not project.has("vendor/modules.txt"):
        part.setup.append("go mod download")
    if project.has("go.work"):
        part.keep.append("/go.work.sum")
    if habits.calls("go", "vet") or not habits.ci:
        part.lints["go vet"] = f"go vet {packages}"
    return part


def _options(arguments: list[str]) -> str:
    found = [word for word in arguments if word == "-short"]
    found += [f"-tags={value}" for value in values(arguments, "-tags", "--tags")]
    return "".join(f"{shlex.quote(word)} " for word in found)
