"""Which git commands push."""

from collections.abc import Callable
from itertools import pairwise

from executor.agents.guard.options import Arguments
from executor.agents.guard.refusal import PUSH, Refusal

GLOBAL_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env --attr-source"


def check_git(words: list[str], check_script: Callable[[str], None]) -> None:
    """`check_script` judges the commands that git would run on the caller's behalf."""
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
