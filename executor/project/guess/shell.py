"""This module splits scripts into commands, and tells which of those are unfit to be a check."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from executor.project.commands import KEYWORDS, statements

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
# These stand for a value that only CI, tox or a task runner knows.
UNKNOWN = re.compile(r"[$`{}]")
WATCH_OPTION = r"--watch(?:All|-all)?(?:=true)?|--looponfail|--ui"
UPDATE_OPTION = r"--update-?[sS]napshots?|--snapshot-update"
REWRITE_OPTION = re.compile(
    rf"--fix(-only|=true)?|--write|--apply(-unsafe)?|--in-place|--autofix|{UPDATE_OPTION}"
)
# The tools for which a short option means the same.
SHORT_WATCH = {"-w": {"mocha", "tsc", "vitest", "ava", "tap", "rollup", "webpack"}}
SHORT_REWRITE = {
    "-w": {"prettier", "gofmt", "goimports", "gofumpt", "shfmt"},
    "-i": {"clang-format", "autopep8", "yapf"},
    "-u": {"jest", "vitest", "ava"},
}
FORMATTER = re.compile(
    r"(^| )(black|isort|oxfmt|rustfmt|ruff format|(cargo|go|dprint|deno) fmt|gts fix|go mod tidy"
    r"|pre-commit run|lint-staged)( |$)"
)
WATCHER = re.compile(
    r"(^| )(nodemon|ptw|pytest-watch|watchexec|entr|onchange|chokidar|cypress open"
    r"|(vitest|cargo) (watch|dev))( |$)"
)


@dataclass(frozen=True)
class Command:
    """Holds one simple command, and where it stands."""

    words: list[str]
    env: dict[str, str] = field(default_factory=dict)
    folder: str = "."
    job: str = ""  # The CI job or the task that runs it.

    def after(self, *names: str) -> list[str] | None:
        """Returns the arguments after these words, however they are launched, or else None."""
        plain = [posixpath.basename(word) for word in self.words]
        for at in range(len(plain)):
            if tuple(plain[at : at + len(names)]) == names:
                is_named_only = {"install", "add", "echo", "which"} & set(plain[:at])
                if is_named_only or (at and plain[at - 1] in ("--with", "-e", "--group")):
                    continue
                rest = self.words[at + len(names) :]
                return list(takewhile(lambda word: not re.fullmatch(r"[|<>&()]+", word), rest))
        return None


def commands(script: str, job: str = "", folder: str = ".") -> Iterator[Command]:
    """Splits a script into its commands, and follows `cd`."""
    script = re.sub(r"\$?\{\{.*?\}\}", "$UNKNOWN", script).replace("\\\n", " ")
    for line in script.splitlines():
        for words in statements(re.sub(r" \d>", " >", line)):  # The 2 of `2>` is no argument.
            env = {}
            while words and (words[0] in KEYWORDS or ASSIGNMENT.fullmatch(words[0])):
                if assigned := ASSIGNMENT.fullmatch(words.pop(0)):
                    env[assigned[1]] = assigned[2]
            if words[:1] == ["cd"] and words[1:]:
                folder = posixpath.normpath(posixpath.join(folder, words[1]))
            elif words or env:
                yield Command(words, env, folder, job)


def values(arguments: list[str], *options: str) -> list[str]:
    """Lists the literal values given to any of these options, as `-o X`, `-oX` or `--option=X`."""
    found = []
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        for option in options:
            joined = option if len(option) == 2 else f"{option}="
            if word == option or word.startswith(joined):
                found.append(following if word == option else word.removeprefix(joined))
    return [value for value in found if value and not UNKNOWN.search(value)]


def fault(script: str) -> str | None:
    """Says why a script cannot be a check, if it rewrites files or never ends."""
    for command in commands(script):
        # A quoted argument may be a command too, as for `concurrently` or `sh -c`.
        words = [posixpath.basename(w) for word in command.words for w in word.split()]
        line = " ".join(words)
        only_looks = re.search(r" --(check(-only)?|diff|list-different)\b", line)
        if (
            any(map(REWRITE_OPTION.fullmatch, words))
            or _has_short(words, SHORT_REWRITE)
            or (FORMATTER.search(line) and not only_looks and "install" not in words)
        ):
            return "rewrites files"
        if re.search(r"--watch(All)?[= ]false|--no-watch|--single-run", line):
            continue
        if (
            any(re.fullmatch(WATCH_OPTION, word) for word in words)
            or _has_short(words, SHORT_WATCH)
            or WATCHER.search(line)
            or re.search(r"(^| )ng test( |$)", line)
        ):
            return "watches for changes"
    return None


def run_once(command: str) -> str:
    """Returns a test runner's command without the options to watch or to update snapshots."""
    options = f"{WATCH_OPTION}|{UPDATE_OPTION}"
    for short, tools in (*SHORT_WATCH.items(), ("-u", SHORT_REWRITE["-u"])):
        if tools & set(command.split()):
            options += f"|{short}"
    command = re.sub(rf" ({options})(?= |$)", "", command)
    command = re.sub(r"\bvitest (watch|dev)\b", "vitest run", command)
    return re.sub(r"\bng test\b(?!.*watch)", "ng test --watch=false", command)


def _has_short(words: list[str], options: dict[str, set[str]]) -> bool:
    return any(short in words and tools & set(words) for short, tools in options.items())
