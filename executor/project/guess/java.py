"""This module guesses for a project that Maven or Gradle builds."""

import os
import posixpath

from executor.project.guess.project import Part, Project
from executor.project.guess.workflows import Habits

GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")


def guess(project: Project, habits: Habits) -> Part | None:
    has_gradle = project.has(*GRADLE_FILES)
    if project.has("pom.xml") and not (has_gradle and _goals(habits, "gradle")):
        return _maven(project, habits)
    return _gradle(project, habits) if has_gradle else None


def _maven(project: Project, habits: Habits) -> Part:
    maven, programs = _launcher(project, "mvn")
    goals = _goals(habits, "mvn")
    # Where CI stops short of `verify`, that may sign or need a service.
    is_enough = goals & {"test", "package"} and not goals & {"verify", "install"}
    goal = ("package" if "package" in goals else "test") if is_enough else "verify"
    return Part(
        setup=[f"{maven} --batch-mode -DskipTests {'test' if goal == 'test' else 'package'}"],
        tests={f"mvn {goal}": f"{maven} --batch-mode {goal}"},
        keep=_beside(project, "pom.xml", "target"),
        programs=programs,
    )


def _gradle(project: Project, habits: Habits) -> Part:
    gradle, programs = _launcher(project, "gradle")
    goals = _goals(habits, "gradle")
    goal = "test" if "test" in goals and not goals & {"check", "build"} else "check"
    # Only the plain JVM plugins have a task that compiles the tests.
    is_plain = project.matching("**/src/test/") and not project.matching("AndroidManifest.xml")
    return Part(
        setup=[f"{gradle} --no-daemon {'testClasses' if is_plain else 'assemble'}"],
        tests={f"gradle {goal}": f"{gradle} --no-daemon {goal}"},
        keep=[".gradle/", "/.kotlin/", *_beside(project, " ".join(GRADLE_FILES), "build")],
        programs=programs,
    )


def _launcher(project: Project, tool: str) -> tuple[str, list[str]]:
    """Returns the command for a tool, by its wrapper if there is one, and what that needs."""
    if not project.has(wrapper := f"{tool}w"):
        return tool, [tool]
    return f"./{wrapper}" if os.access(project.root / wrapper, os.X_OK) else f"sh {wrapper}", [
        "java"
    ]


def _goals(habits: Habits, tool: str) -> set[str]:
    return {word for call in (*habits.calls(tool), *habits.calls(f"{tool}w")) for word in call}


def _beside(project: Project, manifests: str, output: str) -> list[str]:
    """Names each module's output folder. A bare name would also match a package of sources."""
    folders = {posixpath.dirname(path) for path in project.matching(f"{manifests} !**/src/**")}
    return [posixpath.join("/", folder, output, "") for folder in sorted(folders)]
