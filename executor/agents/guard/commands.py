"""Judges shell commands, and the commands that those would run."""

import os

from executor.agents.guard.forges import CLIENTS, check_client
from executor.agents.guard.git import GLOBAL_OPTIONS, check_git
from executor.agents.guard.options import Arguments
from executor.agents.guard.protection import Protection
from executor.agents.guard.refusal import STEERING, Refusal
from executor.agents.guard.shell import Scope, commands_in
from executor.agents.guard.words import COMPUTED
from executor.agents.guard.wrappers import WRAPPERS, wrapped_commands
from executor.agents.guard.writes import check_writes

SHELLS = {"sh", "ash", "bash", "dash", "ksh", "zsh"}


class Inspector:
    def __init__(self, protection: Protection, scope: Scope) -> None:
        self._protection, self._scope = protection, scope

    @classmethod
    def starting_in(cls, cwd: str, protection: Protection) -> "Inspector":
        return cls(protection, Scope(cwd, {"HOME": os.path.expanduser("~"), "PWD": cwd}))

    def check_script(self, script: str) -> None:
        for command in commands_in(script, self._scope.copy()):
            for name in command.redirected_to:
                self._protection.check_write(name, command.scope.cwd)
            Inspector(self._protection, command.scope).check_command(command.words, command.stdin)

    def check_command(self, argv: list[str], stdin: str = "") -> None:
        if not argv:
            return
        program, words = _program(argv[0]), argv[1:]
        if program in WRAPPERS or program == "find":
            for command in wrapped_commands(program, words):
                fed = stdin.split() if program == "xargs" else []
                self.check_command(command + fed, stdin)
        elif program in SHELLS:
            self.check_script(_script_of_shell(words, stdin))
        elif program == "eval":
            self.check_script(" ".join(words))
        elif program in ("cd", "pushd"):
            self._change_folder(words)
        elif program == "popd":
            self._change_folder(["-"])
        else:
            self._check_program(program, words, stdin)

    def _change_folder(self, words: list[str]) -> None:
        back = self._scope.variables.get("OLDPWD", ".")
        self._scope.enter(back if words == ["-"] else [*Arguments(words).operands, "~"][0])

    def _check_program(self, program: str, words: list[str], stdin: str) -> None:
        if program in ("executor", "executor-ctl") and not {"--help", "--version"} & {*words}:
            raise Refusal(STEERING)
        if program in CLIENTS:
            check_client(program, words)
        if program in ("git", "hub"):
            self._check_git(words)
        elif program.startswith("git-"):
            self._check_git([program.removeprefix("git-"), *words])
        elif program == "apply_patch":
            self._protection.check_patch("\n".join([*words, stdin]), self._scope.cwd)
        else:
            check_writes(program, words, self._scope.cwd, self._protection)

    def _check_git(self, words: list[str]) -> None:
        check_git(words, self.check_script)
        arguments = Arguments(words, GLOBAL_OPTIONS, mixed=False)
        if arguments.operands[:1] in (["rm"], ["mv"]):
            cwd = os.path.join(self._scope.cwd, *arguments.values("-C"))
            check_writes(arguments.operands[0], arguments.operands[1:], cwd, self._protection)


def _program(word: str) -> str:
    """A computed name counts as the tool that it mentions last: $GIT, $(which gh)."""
    name = os.path.basename(word)
    if not name.startswith(COMPUTED):
        return name
    mentioned = name.removeprefix(COMPUTED).lower().split("_")
    tools = [part for part in mentioned if part in {"git", "shell", *CLIENTS, *SHELLS}]
    return tools[-1].replace("shell", "sh") if tools else name


def _script_of_shell(words: list[str], stdin: str) -> str:
    arguments = Arguments(words, "-o -O --rcfile --init-file", mixed=False)
    if arguments.has("-n"):
        return ""
    if arguments.has("-c"):
        return "".join(arguments.operands[:1])
    return stdin if arguments.has("-s") or not arguments.operands else ""
