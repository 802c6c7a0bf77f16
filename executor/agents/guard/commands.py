"""This module judges shell commands, and the commands that those would run in turn."""

import os

from executor.agents.guard.files import Protection, check_writes
from executor.agents.guard.getopt import Arguments
from executor.agents.guard.publishing import CLIENTS, GLOBAL_OPTIONS, check_client, check_git
from executor.agents.guard.refusal import STEERING, Refusal
from executor.agents.guard.shell import COMPUTED, Scope, commands_in

# These programs run the command that follows their own arguments. Each is listed with its options
# that take a value, and the number of operands that come before the command.
WRAPPERS = {
    "builtin": ("", 0),
    "busybox": ("", 0),
    "command": ("", 0),
    "coproc": ("", 0),
    "doas": ("-u -C", 0),
    "env": ("-u --unset -C --chdir -S --split-string", 0),
    "exec": ("-a", 0),
    "flock": ("-w --timeout -E --conflict-exit-code", 1),
    "ionice": ("-c --class -n --classdata", 0),
    "nice": ("-n --adjustment", 0),
    "nohup": ("", 0),
    "setsid": ("", 0),
    "stdbuf": ("-i -o -e --input --output --error", 0),
    "sudo": ("-u --user -g --group -p --prompt -C -D --chdir -h -R -T -U", 0),
    "time": ("-f --format -o --output", 0),
    "timeout": ("-s --signal -k --kill-after", 1),
    "xargs": ("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs", 0),
}
FIND_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir"}
SHELLS = {"sh", "ash", "bash", "dash", "ksh", "zsh"}


class Inspector:
    """Refuses a command that publishes, runs the executor or changes a protected file."""

    def __init__(self, protection: Protection, scope: Scope) -> None:
        self._protection, self._scope = protection, scope

    @classmethod
    def starting_in(cls, cwd: str, protection: Protection) -> "Inspector":
        """Returns an inspector for a new shell in this folder."""
        return cls(protection, Scope(cwd, {"HOME": os.path.expanduser("~"), "PWD": cwd}))

    def check_script(self, script: str) -> None:
        """Checks every command and redirection in a script."""
        for command in commands_in(script, self._scope.copy()):
            for name in command.redirected_to:
                self._protection.check_write(name, command.scope.cwd)
            Inspector(self._protection, command.scope).check_command(command.words, command.stdin)

    def check_command(self, argv: list[str], stdin: str = "") -> None:
        """Checks one command, given as much of its input as is known."""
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
        elif program in self._protection.patchers:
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
    """Returns the name of the program that a word runs.

    A computed word, such as $GIT or $(which gh), counts as the last tool that it mentions.
    """
    name = os.path.basename(word)
    if not name.startswith(COMPUTED):
        return name
    mentioned = name.removeprefix(COMPUTED).lower().split("_")
    tools = [part for part in mentioned if part in {"git", "shell", *CLIENTS, *SHELLS}]
    return tools[-1].replace("shell", "sh") if tools else name


def _script_of_shell(words: list[str], stdin: str) -> str:
    """Returns the script that a shell would run, unless that lies in a file."""
    arguments = Arguments(words, "-o -O --rcfile --init-file", mixed=False)
    if arguments.has("-n"):
        return ""
    if arguments.has("-c"):
        return "".join(arguments.operands[:1])
    return stdin if arguments.has("-s") or not arguments.operands else ""


def wrapped_commands(program: str, words: list[str]) -> list[list[str]]:
    """Returns the commands that `find`, or one of the `WRAPPERS`, would run."""
    if program == "find":
        return _find_actions(words)
    valued, skipped = WRAPPERS[program]
    arguments = Arguments(words, valued, mixed=False)
    command = arguments.operands[skipped:]
    if program == "command" and arguments.has("-v -V"):
        return []
    if program == "env" and (split := arguments.values("-S --split-string")):
        return [["eval", *split, *command]]
    if program == "flock" and command[:1] == ["-c"]:
        return [["sh", *command]]
    while command and "=" in command[0]:
        del command[0]
    return [command]


def _find_actions(words: list[str]) -> list[list[str]]:
    commands: list[list[str]] = []
    inside = False
    for word in words:
        if inside and word in (";", "+"):
            inside = False
        elif inside:
            commands[-1].append(word)
        elif word in FIND_ACTIONS:
            inside = True
            commands.append([])
    return commands
