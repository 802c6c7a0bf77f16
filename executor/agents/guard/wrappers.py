"""Programs that run the command which follows their own arguments."""

from executor.agents.guard.options import Arguments

# Each with its options that take a value, and how many operands come before the command.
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


def wrapped_commands(program: str, words: list[str]) -> list[list[str]]:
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
