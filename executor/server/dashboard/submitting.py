"""These routes show the form for a new job, and queue what it describes."""

import shlex
from contextlib import suppress

import msgspec
from fastapi import Response

from executor.config.submissions import received
from executor.model.errors import InputError
from executor.model.fields import is_url, shown
from executor.queue.store import operator
from executor.server.access import SUBMITTERS
from executor.server.dashboard.actions import Form, perform_once
from executor.server.dashboard.rendering import go_to, show, with_notice
from executor.server.routing import Call, route

AS_TYPED = ("repo", "prompt", "ticket", "agent", "branch", "base", "until", "timeout", "max_cost")
ONLY_RUN = "ran"  # The form's own choice for `until`.


class NewJob(Form, kw_only=True):
    """Holds the form's fields as they were typed, so that a refusal can show them again."""

    repo: str = ""
    prompt: str = ""
    ticket: str = ""
    agent: str = ""
    command: str = ""
    checks: str = ""  # One on each line.
    branch: str = ""
    base: str = ""
    until: str = ""
    timeout: str = ""
    max_cost: str = ""


@route("GET /submit", SUBMITTERS)
def submit_form(call: Call) -> Response:
    return _form(call, NewJob(once=""))


@route("POST /submit", SUBMITTERS)
def submit(call: Call, query: NewJob) -> Response:
    try:
        _refuse_unknown_repo(query.repo, _known(call, "repo"))
        jobs = received([("", _as_in_a_file(query))], call.services.settings)
        [job_id] = perform_once(call, query, lambda tx: operator.submit(tx, jobs, call.by))
    except InputError as refusal:
        return _form(call, query, str(refusal))
    return with_notice(call, go_to(f"/jobs/{job_id}"), f"Queued #{job_id}.")


def _form(call: Call, typed: NewJob, cause: str | None = None) -> Response:
    choices = {"repos": _known(call, "repo"), "agents": _known(call, "agent")}
    return show(call, "submit.html", 400 if cause else 200, typed=typed, cause=cause, **choices)


def _known(call: Call, kind: str) -> list[str]:
    """Lists the repositories or the agents that the server's settings name, or a host offers."""
    settings = call.services.settings
    offers = (offer.partition(":") for host in call.store.hosts() for offer in host.offers)
    offered = {name for prefix, _, name in offers if prefix == kind and not _is_location(name)}
    return sorted({*offered, *(settings.repos if kind == "repo" else settings.all_agents)} - {"*"})


def _is_location(repo: str) -> bool:
    return is_url(repo) or repo.startswith("/")


def _refuse_unknown_repo(repo: str, known: list[str]) -> None:
    """Refuses a misspelt name, for which the job would wait for ever."""
    if repo and repo not in known and not _is_location(repo):
        names = f"one of {', '.join(known)}, or " if known else ""
        raise InputError(f"repo: {shown(repo)} is not known: give {names}a URL or an absolute path")


def _as_in_a_file(typed: NewJob) -> dict[str, object]:
    fields = msgspec.structs.asdict(typed)
    job: dict[str, object] = {name: fields[name] for name in AS_TYPED if fields[name]}
    if not (typed.prompt or typed.ticket or typed.command):
        raise InputError("say what is to be done: give a task, a ticket or a command")
    if not (typed.repo or typed.command):
        raise InputError("repo: an agent needs a repository to work on")
    if typed.until == ONLY_RUN:
        if not typed.command:
            raise InputError("command: give one, or choose to have the agent's work published")
        del job["until"]
        job["type"] = "command"
    elif typed.repo and not (typed.prompt or typed.ticket or typed.branch):
        # The form says that its change is published. A bare command may not be fit to run twice.
        job |= {"type": "implement", "allow_no_change": True, "max_attempts": 1}
    if typed.command:
        # It is typed as for a shell, so pipes and patterns must mean what they do there.
        is_plain = shlex.join(words := typed.command.split()) == typed.command
        job["argv"] = words if is_plain and "=" not in words[0] else ["sh", "-c", typed.command]
    if typed.checks:
        job["checks"] = [line.strip() for line in typed.checks.split("\n") if line.strip()]
    with suppress(ValueError):  # The job's own rule refuses anything else by name.
        job["max_cost"] = float(typed.max_cost.removeprefix("$"))
    return job
