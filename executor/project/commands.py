"""This module finds the files that shell commands lead to: scripts, make files, npm scripts.

It must tell a check's own script from the program that the check tries. Putting the base's version
of that program back would hide the very change that is being judged.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile, groupby, pairwise

from executor.project.suites import CODE

Reader = Callable[[str], str | None]  # Returns a file of the repository, or None.

MOST_FILES_READ = 100
INTERPRETER = re.compile(r"(ba|da|z|k)?sh|python[\d.]*|node|ruby|perl|php|deno|tsx|ts-node|bats")
KEYWORDS = ("if", "then", "else", "elif", "do", "while", "!", "{", "exec", "env", "time")
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
FILE_OPTIONS = ("-f", "--file", "-c", "--config", "-r", "--require", "--import", "--rcfile")
PRELOAD_OPTIONS = ("--require", "--import", "--loader", "--preload")
FOLDER_OPTIONS = ("cd", "-C", "--directory", "--prefix", "--cwd")
# The files that a tool reads without being told, as patterns.
TOOL_FILES = {
    "cmake": ("CMakeLists.txt", "*.cmake"),
    "ctest": ("CMakeLists.txt", "*.cmake"),
    "meson": ("meson.build", "meson_options.txt", "meson.options"),
    "configure": ("configure", "configure.ac", "Makefile.am", "Makefile.in"),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.y*ml",),
    "rake": ("Rakefile", "*.rake"),
    "invoke": ("/tasks.py",),
    **dict.fromkeys(("ruff", "black", "prettier", "biome"), (".gitignore", ".ignore")),
}
HARNESS_NAME = re.compile(
    r"(?i)(^|[\W_])(run)?(test|spec|check|lint|ci|verify|gate|suite|smoke|expected|golden|assert"
    r"|harness|runner|gradlew|mvnw)(s|ing|er)?($|[\W_])|\.mk$"
)


class Reach:
    """Follows commands through the scripts that they run."""

    def __init__(self, commands: Iterable[str], read: Reader) -> None:
        self.certain: set[str] = set()  # Files that are surely part of the commands.
        self.likely: set[str] = set()  # Files that may be, or may be the code under test.
        self.patterns: set[str] = set()  # Files that a tool reads without being told.
        self.mentioned: set[str] = set()  # Every word that could be a path.
        self._read, self._seen = read, set[str]()
        for command in commands:
            self._script(command, ".", direct=True)

    def _script(self, text: str, folder: str, *, direct: bool = False) -> None:
        for line in text.replace("\\\n", " ").splitlines():
            for words in statements(line):
                folders = (b for a, b in pairwise(words) if a in FOLDER_OPTIONS)
                here = _path(folder, next(folders, "."))
                self._statement(words, here, direct)
                folder = here if words[0] == "cd" else folder

    def _statement(self, words: list[str], folder: str, direct: bool) -> None:
        # A program whose output is examined is under test. One whose status is the verdict is not.
        decides = not any(re.search(r"[|`]|\$\(|^(\(|<|>>?)$", word) for word in words[1:])
        words = list(dropwhile(lambda word: word in KEYWORDS or re.match(r"\w+=", word), words))
        for at, word in enumerate(words):
            path, name, rest = _path(folder, word), posixpath.basename(word), words[at + 1 :]
            self.mentioned.add(path)
            self.patterns.update(TOOL_FILES.get(name, ()))
            if at and _preloads(words[:at]):
                self.likely.update([path, _path(folder, word.replace(".", "/"))])
            if name in ("make", "gmake", "MAKE"):
                named = [b for a, b in pairwise(rest) if a in ("-f", "--file")]
                for makefile in named or MAKEFILES:
                    self._take(_path(folder, makefile), folder, certain=True)
            elif name in ("npm", "yarn", "pnpm", "bun"):
                self._npm(rest, folder)
            elif INTERPRETER.fullmatch(name):
                self._interpreter(name, rest, folder, decides, direct)
            elif at == 0 and "/" in word:
                self._program(path, folder, decides, direct)
            elif at and HARNESS_NAME.search(path) and re.search(r"[./]", word):
                is_setting = words[at - 1] in (*FILE_OPTIONS, ".", "source", "include", "-include")
                self._take(path, folder, certain=is_setting)
            elif at and words[at - 1] in ("--config", "--rcfile"):
                self.certain.add(path)

    def _interpreter(self, name: str, rest: list[str], folder: str, *how: bool) -> None:
        for option, word in pairwise(["", *rest]):
            if word.startswith("-"):
                continue
            if re.fullmatch(r"-\w*c", option) and name.endswith("sh"):
                self._script(word, folder)
            elif option == "-m":
                # The working folder comes first on Python's path, so a file here would stand in.
                module = _path(folder, word.replace(".", "/"))
                shadows = (f"{module}.py", f"{module}/__init__.py", f"{module}/__main__.py")
                self.likely.update(shadows if how[0] else ())
            elif name.endswith("sh") or option not in ("-c", "-e"):
                self._program(_path(folder, word), folder, *how)
            return

    def _program(self, path: str, folder: str, decides: bool, direct: bool) -> None:
        if (is_harness := bool(HARNESS_NAME.search(path))) or decides:
            # `python app.py --verify` is the product, however directly the check names it.
            self._take(path, folder, certain=is_harness or (direct and not CODE.match_file(path)))

    def _take(self, path: str, folder: str, *, certain: bool) -> None:
        (self.certain if certain else self.likely).add(path)
        self.mentioned.add(path)
        name = posixpath.basename(path)
        is_makefile = name in MAKEFILES or name.endswith(".mk")
        if not (is_makefile or name.endswith((".sh", ".bash")) or "." not in name):
            return
        if not (text := self._first_read(path)):
            return
        if is_makefile:
            lines = re.findall(r"(?m)^\t[@+-]*(.*)|^(-?include .*)", text.replace("\\\n", " "))
            for recipe, include in lines:
                self._script(re.sub(r"\$[({](MAKE)[)}]", r"\1", recipe or include), folder)
        elif "." in name or re.match(r"#!.*sh\b", text):
            # A script finds its neighbours by its own place, as in "$(dirname "$0")/lib.sh".
            own = posixpath.relpath(posixpath.dirname(path) or ".", folder)
            self._script(re.sub(r"\$\(dirname [^)]*\)|\$\{0%/\*\}", lambda _: own, text), folder)

    def _npm(self, rest: list[str], folder: str) -> None:
        manifest = _path(folder, "package.json")
        with suppress(ValueError, AttributeError):
            names = {f"{prefix}{word}" for word in rest for prefix in ("", "pre", "post")}
            if fresh := {name for name in names if f"{manifest} {name}" not in self._seen}:
                self._seen.update(f"{manifest} {name}" for name in fresh)
                scripts = json.loads(self._read(manifest) or "{}").get("scripts", {})
                for name in sorted(fresh & scripts.keys()):
                    self._script(str(scripts[name]), folder, direct=True)

    def _first_read(self, path: str) -> str | None:
        if path in self._seen or len(self._seen) > MOST_FILES_READ or path.startswith(("/", "..")):
            return None
        self._seen.add(path)
        return self._read(path)


def _preloads(words: list[str]) -> bool:
    """Says whether the word after these names a module that a runner loads before the tests."""
    programs = set(map(posixpath.basename, words))
    short = {"-r": {"node", "mocha", "rspec"}, "-p": {"pytest"}}.get(words[-1], set())
    return words[-1] in PRELOAD_OPTIONS or bool(short & programs)


def statements(line: str) -> Iterator[list[str]]:
    """Splits a line of shell at `;`, `&&` and `||`. A line that does not parse is split roughly."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = line.split()
    for is_separator, group in groupby(words, lambda word: word in (";", "&&", "||", "&", ";;")):
        if not is_separator and (statement := list(group)):
            yield statement[1:] if statement[0] == "(" and statement[1:] else statement


def _path(folder: str, word: str) -> str:
    """Resolves a word as a path. A leading variable, as in `$ROOT/x`, is taken for the root."""
    word = word.partition("::")[0].rpartition("=")[2]
    if rooted := re.match(r"\$\{?\w+\}?/(.*)", word):
        folder, word = ".", rooted[1]
    return posixpath.normpath(posixpath.join(folder, word))
