"""This module finds a task or script that tests, for a project whose ecosystem shows none."""

import os
import re
import shlex

from executor.project.guess.project import CPUS, Part, Project
from executor.project.guess.shell import fault
from executor.project.guess.workflows import Habits, Tasks, read_tasks, task_script

NAMES = ("test", "check", "tests", "unittest", "unit-test", "test-unit")
SCRIPT = re.compile(r"((scripts?|bin|ci|tests?|tools)/)?(run[-_]?)?(tests?|check)(\.sh)?")


def guess(project: Project, habits: Habits) -> Part:
    part = Part()
    for runner, tasks in read_tasks(project).items():
        in_ci = {word for command in habits.ci for word in command.after(runner) or ()}
        for name in sorted((n for n in NAMES if n in tasks), key=lambda n: n not in in_ci):
            if why := fault(task_script(tasks, name)):
                part.notes.append(f"`{runner} {name}` is no check: it {why}.")
                continue
            part.tests[f"{runner} {name}"] = f"{runner} {name}"
            part.programs.append(runner)
            if runner == "make" and project.matching("*.c *.cc *.cpp"):
                part.keep += ["*.o", "*.a", *_linked(tasks)]
                # Tests often run a program that their rule does not build.
                if "all" in tasks and not fault(task_script(tasks, "all")):
                    part.tests[f"make {name}"] = f"make -j{CPUS} all && make {name}"
            return part
    for path in sorted(filter(SCRIPT.fullmatch, project.tracked)):
        if os.access(project.root / path, os.X_OK) and not fault(project.text(path)):
            part.tests[path] = shlex.quote(f"./{path}")
            return part
    # A make file with no target for tests may run them as it builds, and then CI runs just `make`.
    tasks = read_tasks(project).get("make", {})
    runs_make = any(command.after("make") in ([], ["all"]) for command in habits.ci)
    if runs_make and "all" in tasks and not fault(task_script(tasks, "all")):
        part.tests["make all"] = f"make -j{CPUS} all"
        part.programs.append("make")
        part.keep += ["*.o", "*.a", *_linked(tasks)]
        part.notes.append("The check is `make all`, as in CI. See that it runs tests.")
    return part


def _linked(tasks: Tasks) -> list[str]:
    """Names the programs that make's rules compile beside the sources."""
    scripts = (script.replace("$@", name) for name, (_, script) in tasks.items())
    return [
        f"/{path}" for text in scripts for path in re.findall(r"(?m) -o +(\w[\w./-]*)(?= |$)", text)
    ]
