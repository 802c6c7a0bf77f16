"""The files that everyday commands plainly write or remove."""

import os

from executor.agents.guard.options import Arguments
from executor.agents.guard.protection import Protection

TARGET = "-t --target-directory"
SCRIPT = "-e -f --expression --file"


def check_writes(program: str, words: list[str], cwd: str, protection: Protection) -> None:
    for name in _expand(_removed(program, words), cwd):
        protection.check_removal(name, cwd)
    for name in _expand(_written(program, words, cwd), cwd):
        protection.check_write(name, cwd)


def _removed(program: str, words: list[str]) -> list[str]:
    if program in ("rm", "unlink", "shred"):
        return Arguments(words).operands
    return _sources_and_target(words)[0] if program == "mv" else []


def _written(program: str, words: list[str], cwd: str) -> list[str]:
    match program:
        case "tee" | "touch" | "truncate":
            return Arguments(words, "-r --reference -s --size -d --date -t").operands
        case "dd":
            return [word.removeprefix("of=") for word in words if word.startswith("of=")]
        case "sed" | "perl":
            arguments = Arguments(words, f"{SCRIPT} -I -M")
            files = arguments.operands[0 if arguments.has(SCRIPT) else 1 :]
            return files if arguments.has("-i --in-place") else []
        case "cp" | "mv" | "ln" | "install":
            sources, target = _sources_and_target(words)
            if not os.path.isdir(os.path.join(cwd, os.path.expanduser(target))):
                return [target]
            return [os.path.join(target, os.path.basename(s)) for s in _expand(sources, cwd)]
    return []


def _sources_and_target(words: list[str]) -> tuple[list[str], str]:
    arguments = Arguments(words, f"{TARGET} -S --suffix -m --mode")
    names = arguments.operands + arguments.values(TARGET)
    if len(names) < 2:
        return names, "."
    return names[:-1], names[-1]


def _expand(names: list[str], cwd: str) -> list[str]:
    expanded = []
    for name in names:
        if any(wildcard in name for wildcard in "*?["):
            from glob import glob

            expanded += glob(name, root_dir=cwd) or [name]
        else:
            expanded.append(name)
    return expanded
