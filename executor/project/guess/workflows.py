"""This module reads the commands that a repository's CI and task files run on Linux."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from executor.model.records import replace
from executor.project.commands import MAKEFILES
from executor.project.guess.project import Project, strings, table
from executor.project.guess.shell import Command, commands

ACTIONS = " ".join(f"/.{forge}/workflows/*.y*ml" for forge in ("github", "gitea", "forgejo"))
OTHER_CI = """/.gitlab-ci.yml /.circleci/config.yml /.travis.yml /azure-pipelines.yml /.drone.yml
    /bitbucket-pipelines.yml /.woodpecker.y*ml /.woodpecker/*.y*ml"""
SCRIPT_KEYS = ("before_install", "install", "before_script", "script", "run", "command", "commands")
ON_A_CHANGE = {"push", "pull_request", "merge_group", "workflow_call"}
NOT_LINUX = re.compile(r"(?i)windows|macos")

Tasks = dict[str, tuple[list[str], str]]  # Each task's prerequisites and script, by its name.


@dataclass(frozen=True)
class Habits:
    """Holds what a repository's own automation runs."""

    ci: list[Command]  # With the tasks and scripts that CI calls spelt out.
    tasks: list[Command]  # Those of the tasks that are named for testing.

    def calls(self, *names: str) -> list[list[str]]:
        """Lists the arguments of each call of a program, with CI's first."""
        found = (command.after(*names) for command in (*self.ci, *self.tasks))
        return [arguments for arguments in found if arguments is not None]

    def within(self, folder: str) -> "Habits":
        """Narrows these to what runs in a folder."""
        ci = [replace(command, folder=".") for command in self.ci if command.folder == folder]
        return Habits(ci, [])


def read_habits(project: Project) -> Habits:
    runners = read_tasks(project)
    ci = [each for step in _steps(project) for each in _spelt_out(project, runners, step, set())]
    tasks = [
        command
        for runner, named in runners.items()
        for name in ("test", "tests", "check")
        for command in commands(task_script(named, name), f"{runner} {name}")
    ]
    return Habits(ci, tasks)


def read_tasks(project: Project) -> dict[str, Tasks]:
    """Returns the tasks of make, just and Task, by the name of the program that runs them."""
    taskfile = table(read_yaml(project.text(*project.matching("/Taskfile.y*ml")[:1])), "tasks")
    return {
        "make": _rules(project.text(*MAKEFILES)),
        "just": _rules(project.text("justfile", "Justfile", ".justfile"), parameters=True),
        "task": {name: _task(task) for name, task in taskfile.items()},
    }


def task_script(tasks: Tasks, name: str, seen: set[str] | None = None) -> str:
    """Returns all that a task runs, with its prerequisites."""
    seen = set() if seen is None else seen
    if name in seen or name not in tasks:
        return ""
    seen.add(name)
    needs, script = tasks[name]
    called = re.findall(r"(?m)^(?:make|just|task) +([\w:-]+)", script)
    return "\n".join([*(task_script(tasks, each, seen) for each in needs + called), script])


def _rules(text: str, *, parameters: bool = False) -> Tasks:
    """Reads the rules of a make file or a justfile, which are written alike."""
    text = text.replace("\\\n", " ")
    for name, value in re.findall(r"(?m)^(\w+) *[:?]?= *([^$\n]*)$", text):
        text = text.replace(f"$({name})", value).replace(f"${{{name}}}", value)
    tasks: Tasks = {}
    rule = r"(?m)^@?(\w[^:\n]*)::?(?![:=])([^\n;#]*)(?:;(.*)|#.*)?((?:\n(?:[ \t].*)?$)*)"
    for head, needs, inline, body in re.findall(rule, text.replace("$(MAKE)", "make")):
        if "=" in head and not parameters:
            continue
        script = re.sub(r"(?m)^[ \t]*[@+-]*", "", inline + body)
        for name in head.split()[: 1 if parameters else None]:
            earlier = tasks.get(name, ([], ""))
            tasks[name] = (earlier[0] + needs.split(), earlier[1] + script)
    return tasks


def _task(task: object) -> tuple[list[str], str]:
    steps = table(task).get("cmds", table(task).get("cmd", task))
    steps = steps if isinstance(steps, list) else [steps]
    lines = [line for step in steps for line in strings(table(step).get("cmd", step))]
    needs = strings([table(task).get("deps"), [table(step).get("task") for step in steps]])
    return needs, "\n".join(lines)


def _spelt_out(
    project: Project, runners: dict[str, Tasks], command: Command, seen: set[str]
) -> Iterator[Command]:
    """Yields a command, and then those of any task or shell script that it calls."""
    yield command
    if command.folder != "." or not command.words:
        return
    program, *arguments = command.words
    scripts = [task_script(runners[program], n, seen) for n in arguments if program in runners]
    path = posixpath.normpath(arguments[0] if program in ("sh", "bash") and arguments else program)
    if path not in seen and project.has(path) and not path.endswith(("gradlew", "mvnw")):
        seen.add(path)
        if re.match(r"#!.*sh\b", text := project.text(path)) or path.endswith(".sh"):
            scripts.append(text)
    for inner in commands("\n".join(scripts), command.job):
        yield from _spelt_out(project, runners, inner, seen)


def _steps(project: Project) -> Iterator[Command]:
    # The main workflow comes first, since the first call of a tool is taken as the usual one.
    files = project.matching(ACTIONS)
    for file in sorted(files, key=lambda f: not re.search(r"(?i)/(ci|tests?|main)\.ya?ml", f)):
        yield from _actions(file, table(read_yaml(project.text(file))))
    for file in project.matching(OTHER_CI):
        yield from _other_ci(file, read_yaml(project.text(file)))


def _actions(file: str, workflow: dict[str, Any]) -> Iterator[Command]:
    events = workflow.get("on")
    push = table(events, "push")
    names = {*table(events), *strings(events)}
    if "tags" in push and "branches" not in push:  # That is a release.
        names.discard("push")
    if not names & ON_A_CHANGE:
        return
    for name, job in table(workflow, "jobs").items():
        if NOT_LINUX.search(" ".join(strings(table(job).get("runs-on")))):
            continue
        defaults = table(workflow, "defaults", "run") | table(job, "defaults", "run")
        for step in map(table, table(job).get("steps") or ()):
            if re.search(r"(?i)== *'(windows|macos)", "".join(strings(step.get("if")))):
                continue
            env = table(workflow, "env") | table(job, "env") | table(step, "env")
            folder = "".join(strings((defaults | step).get("working-directory"))) or "."
            script = "\n".join(strings(step.get("run")))
            for command in commands(script, f"{file} {name}", posixpath.normpath(folder)):
                yield replace(command, env={k: "".join(strings(env[k])) for k in env} | command.env)


def _other_ci(file: str, document: object) -> Iterator[Command]:
    """Finds scripts at any depth, since each service nests them in its own way."""
    waiting, seen = [(file, document)], set[int]()
    while waiting:
        job, node = waiting.pop(0)
        if id(node) in seen or NOT_LINUX.search(job):
            continue
        seen.add(id(node))
        if isinstance(node, list):
            waiting += [(job, item) for item in node]
        elif isinstance(node, dict):
            yield from commands("\n".join(strings([node.get(key) for key in SCRIPT_KEYS])), job)
            waiting += [(job if k in SCRIPT_KEYS else f"{job} {k}", v) for k, v in node.items()]


def read_yaml(text: str) -> object:
    """Reads every value as text, so that `on` is no boolean. A broken file teaches nothing."""
    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return None
