"""This module refuses what would publish, by way of git, a forge's client or an MCP tool.

Reading is allowed. Publishing is the executor's job, once the work is verified.
"""

import re
from collections.abc import Callable
from itertools import pairwise

from executor.agents.guard.getopt import Arguments
from executor.agents.guard.refusal import PULL_REQUEST, PUSH, Refusal

GLOBAL_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env --attr-source"
CLIENTS = {"gh", "glab", "hub", "tea"}
REQUESTS = {"pr", "mr", "pull", "pulls"}
READING = {
    *("list", "ls", "view", "show", "status", "diff", "checks", "checkout", "co", "help"),
    *("get", "read", "search", "fetch", "issues", "approvers", "review-comments"),
}
WRITING = {
    *("create", "open", "new", "merge", "update", "edit", "close", "reopen", "approve", "accept"),
    *("add", "submit", "delete", "write", "dismiss", "reply", "enable", "set", "mark"),
}
FIELDS = "-f -F --field --raw-field --input -d --data"
VALUED = f"{FIELDS} -X --method -R --repo -r -H --header --hostname -q --jq -l --login --remote"
LISTING = "--state -o --output --fields --limit --lm -p --page"


def check_git(words: list[str], check_script: Callable[[str], None]) -> None:
    """Refuses a push. `check_script` judges the commands that git would run for the caller."""
    arguments = Arguments(words, GLOBAL_OPTIONS, mixed=False)
    if arguments.has("--help") or arguments.operands[1:] in (["-h"], ["--help"]):
        return
    for setting in arguments.values("-c"):
        key, _, value = setting.partition("=")
        _check_alias(key, value, check_script)
    match arguments.operands:
        case ["push" | "send-pack" | "http-push", *_]:
            raise Refusal(PUSH)
        case ["subtree" | "lfs", *rest]:
            if Arguments(rest, "-P --prefix -m --message -b --branch").operands[:1] == ["push"]:
                raise Refusal(PUSH)
        case ["config", *rest]:
            for key, value in pairwise(rest):
                _check_alias(key, value, check_script)
        case ["submodule", *rest] if "foreach" in rest:
            command = Arguments(rest[rest.index("foreach") + 1 :], mixed=False).operands
            check_script(" ".join(command))
        case ["rebase", *rest]:
            for script in Arguments(rest, "-x --exec").values("-x --exec"):
                check_script(script)


def _check_alias(key: str, value: str, check_script: Callable[[str], None]) -> None:
    if key.lower().startswith("alias."):
        check_script(value[1:] if value.startswith("!") else f"git {value}")


def check_client(program: str, words: list[str]) -> None:
    """Refuses a call of one of the `CLIENTS` that would change something on the forge."""
    arguments = Arguments(words, f"{VALUED} {LISTING}")
    if not arguments.has("-h --help") and _publishes(program, arguments):
        raise Refusal(PULL_REQUEST)


def _publishes(program: str, arguments: Arguments) -> bool:
    match arguments.operands:
        case ["api", *endpoint]:
            return _api_call_writes(endpoint, arguments)
        case [group, action, *_] if group in REQUESTS:
            return action not in READING and not action.isdigit()
        case ["repo", "sync", _, *_]:
            return True
        case ["repo", "create", *_]:
            return arguments.has("--push")
        case ["pull-request", *_]:
            return program == "hub"
    return False


def _api_call_writes(endpoint: list[str], arguments: Arguments) -> bool:
    fields = arguments.values(FIELDS)
    if "graphql" in endpoint:
        unseen = arguments.has("--input") or any(field.startswith("query=@") for field in fields)
        return unseen or any(re.search(r"(^query=|\})\s*mutation\b", field) for field in fields)
    methods = arguments.values("-X --method") or ["POST" if fields else "GET"]
    return methods[-1].upper() not in ("GET", "HEAD")


def check_mcp_tool(tool: str) -> None:
    """Refuses an MCP tool by its name alone, such as mcp__SERVER__create_pull_request."""
    server, _, name = tool.rpartition("__")
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    phrase = re.sub(r"\b(pull|merge) ?requests?\b", "pr", " ".join(words))
    said = set(phrase.split())
    if said & READING and not said & WRITING:
        return
    about_git = "git" in server.lower() or "git" in said
    if "push" in said and (about_git or said & {"branch", "commit", "commits", "files"}):
        raise Refusal(PUSH)
    if said & {"pr", "mr"} and said & WRITING and words[0] not in READING:
        raise Refusal(PULL_REQUEST)
