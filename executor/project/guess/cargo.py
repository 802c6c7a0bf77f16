"""This module guesses for a Rust project."""

import shlex

from executor.project.guess.project import Part, Project
from executor.project.guess.shell import values
from executor.project.guess.workflows import Habits


def guess(project: Project, habits: Habits) -> Part | None:
    if not project.has("Cargo.toml"):
        return None
    is_locked = project.has("Cargo.lock")
    # CI's plainest call is taken, since some features need a nightly compiler.
    calls = [*habits.calls("cargo", "test"), *habits.calls("cargo", "nextest", "run")]
    usual = [call for call in calls if not values(call, "-p", "--package", "--manifest-path")]
    options = min(map(_options, usual), key=len, default=[])
    test = shlex.join(
        ["cargo", "test", "--workspace", *(["--locked"] if is_locked else []), *options]
    )
    return Part(
        setup=[f"{test} --no-run"],
        tests={"cargo test": test},
        keep=["/target/"] if is_locked else ["/target/", "/Cargo.lock"],
        programs=["cargo"],
    )


def _options(arguments: list[str]) -> list[str]:
    """Returns the options that choose features and packages."""
    found = [word for word in arguments if word == "--all-features"]
    found += [f"--features={value}" for value in values(arguments, "--features", "-F")]
    return found + [f"--exclude={value}" for value in values(arguments, "--exclude")]
