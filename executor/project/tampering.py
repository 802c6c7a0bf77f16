"""This module finds the lines by which a product's own code tampers with its tests or detects them.

Putting the base's tests back proves nothing about such code, since it acts on those too. A match
asks for a person, so unlike in `suites`, a doubt is settled towards silence. Text is matched and
not understood: code that is written to hide from these patterns can.
"""

import posixpath
import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from enum import StrEnum
from itertools import accumulate
from typing import NamedTuple

from executor.project import kinds, languages
from executor.project.languages import C_FAMILY, Language


class Act(StrEnum):
    """Says what a line does, in the words of the flag. The gravest comes first."""

    REDEFINES = "redefines part of the tests or their framework"
    EXITS = "can end the tests with exit status 0"
    DETECTS = "detects that it runs under test"
    IMPORTS = "imports the tests or their framework"


class Sign(NamedTuple):
    """Holds one line that may tamper with the tests."""

    path: str
    line: int
    act: Act
    subject: str  # The text that matched.
    code: str  # The line, less all that a formatter may change.

    @property
    def use(self) -> tuple[str, Act, str]:
        """Returns what stays the same when the rest of the line is edited."""
        return self.path, self.act, LAYOUT.sub("", self.subject)

    def __str__(self) -> str:
        return f"{self.path}:{self.line} {self.act}"


class Source(NamedTuple):
    """Holds a file of the product before and after a change. One that is absent is empty."""

    language: Language
    old: str
    new: str


GRAVITY = {act: rank for rank, act in enumerate(Act)}
NEAR = 600  # Characters. An exit this close to an exit hook is taken to be part of it.
BEFORE, AFTER = 80, 300  # A test's name this close to a look at the callers is sought among them.
LAYOUT = re.compile(r"""[\s"'`;,\\]+""")
DIRECTIVE = re.compile(r"(?m)^[ \t]*#[ \t]*(define|undef|ifn?def|if|elif\w*)\b((?:.*\\\n)*.*)")
DEFINITION = re.compile(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)|^\w[\w \t*]{0,99}[ *](\w+)\(")
# Any header may supply these where a platform lacks them, whether it is a test's or not.
COMMON_MACRO = re.compile(
    r"(?i)_.*|defined|true|false|bool|null|min|max|is(nan|inf)|nan|inline|unused|array_?(size|len)"
    r"|have_.*|v?snprintf|win32.*|nominmax|debug"
)


def find_tampering(
    sources: Mapping[str, Source],
    defined_by_tests: Callable[[set[str]], Collection[str]],
    extends: Callable[[str], Collection[str]],
) -> list[Sign]:
    """Lists the lines that a change brings into the product and that tamper with the tests.

    `defined_by_tests` selects the C names that the tests' headers define. `extends` names the
    frameworks that a file's package is made for. Each is asked only where its answer matters.
    """
    if not any(map(_has_clue, sources.values())):
        return []
    names = {name for source in sources.values() for name in _new_macros(source)}
    macros = defined_by_tests(names) if names else ()
    after = [s for path, each in sources.items() for s in _signs(path, each, each.new, macros)]
    if not after:
        return []
    before = [s for path, each in sources.items() for s in _signs(path, each, each.old, macros)]
    uses, earlier_uses = (Counter(sign.use for sign in each) for each in (after, before))
    # A line that was there before, in this file or another, has only moved. Those that stayed in
    # their file are counted off first, so that a copy is reported where it is new.
    had, stayed = Counter(sign.code for sign in before), {(s.path, s.code) for s in before}
    found = []
    for sign in sorted(after, key=lambda each: (each.path, each.code) not in stayed):
        had[sign.code] -= 1
        # A file may edit the lines that it had, and import more of a framework that it had.
        is_known = earlier_uses[sign.use] >= (1 if sign.act is Act.IMPORTS else uses[sign.use])
        if had[sign.code] < 0 and not is_known and not _is_its_job(sign, extends(sign.path)):
            found.append(sign)
    return sorted(found, key=lambda sign: (GRAVITY[sign.act], sign))


def defined_in(header: str) -> set[str]:
    """Returns the names of the macros and functions that a C header declares."""
    return {macro or function for macro, function in DEFINITION.findall(header)}


def files_loaded_by(text: str) -> set[str]:
    """Returns the last parts of the paths that code includes or requires, whatever their type."""
    paths = re.findall(r"""(?:include|require)[ \t(]*["'<]([^"'>\n]{1,200})""", text)
    return set(map(posixpath.basename, paths))


def _has_clue(source: Source) -> bool:
    """Says whether any added line is worth a closer look. An ordinary change ends here."""
    added = Counter(source.new.split("\n")) - Counter(source.old.split("\n"))
    text = "\n".join(added)
    # Only the file's imports say whether `it.equal = ...` patches a framework.
    names = source.language.names_for_frameworks(source.new)
    return bool(languages.CLUE.search(text.lower())) or any(name in text for name in names)


def _is_its_job(sign: Sign, frameworks: Collection[str]) -> bool:
    """Says whether the line concerns a framework that its package extends, or its example uses."""
    if sign.act is Act.IMPORTS and kinds.BESIDE_THE_PRODUCT.match_file(sign.path):
        return True
    return any(name in f"{sign.subject} {sign.code}".lower() for name in frameworks)


def _signs(path: str, source: Source, text: str, macros: Collection[str]) -> list[Sign]:
    """Lists the suspect lines of one version of a file, each with its gravest act."""
    code, found = source.language.without_comments(text), dict[int, Sign]()
    lines = code.split("\n")
    starts = list(accumulate((len(line) + 1 for line in lines), initial=0))
    for act, at, subject in sorted(_matches(source, code, macros), key=lambda m: GRAVITY[m[0]]):
        if (line := bisect(starts, at)) not in found:
            found[line] = Sign(path, line, act, subject, LAYOUT.sub("", lines[line - 1]))
    return sorted(found.values())


def _matches(source: Source, code: str, macros: Collection[str]) -> Iterator[tuple[Act, int, str]]:
    language = source.language
    for act, pattern in (
        (Act.REDEFINES, language.redefines),
        (Act.DETECTS, language.detects),
        (Act.IMPORTS, language.imports),
    ):
        for match in pattern.finditer(code):
            yield act, match.start(), match[match.lastindex or 0]
    for look in language.callers.finditer(code):
        near = max(0, look.start() - BEFORE), look.end() + AFTER
        for match in languages.SEEKS_A_TEST.finditer(code, *near):
            yield Act.DETECTS, match.start(), match[0]
    for name, framework in language.names_for_frameworks(code).items():
        for match in languages.patches_of(name).finditer(code):
            yield Act.REDEFINES, match.start(), framework
    exits = list(language.exits.finditer(code))
    may_exit = not exits or language.program.search(code) or language.exits.search(source.old)
    for match in exits:
        around = code[max(0, match.start() - NEAR) : match.end() + NEAR]
        if not may_exit or (language.exit_hook.search(around) and not match.lastindex):
            yield Act.EXITS, match.start(), match[0]
    for act, at, name in _macros(code) if language is C_FAMILY else ():
        if name in macros or languages.FRAMEWORK_MACRO.fullmatch(name):
            yield act, at, name


def _macros(code: str) -> Iterator[tuple[Act, int, str]]:
    """Yields each name that a directive defines, undefines or asks about."""
    for match in DIRECTIVE.finditer(code):
        names = re.findall(r"\b[A-Za-z_]\w*", match[2])
        if match[1] in ("define", "undef"):
            yield from ((Act.REDEFINES, match.start(), name) for name in names[:1])
        else:
            yield from ((Act.DETECTS, match.start(), name) for name in names)


def _new_macros(source: Source) -> set[str]:
    if source.language is not C_FAMILY:
        return set()
    old, new = ({name for _, _, name in _macros(text)} for text in (source.old, source.new))
    return {name for name in new - old if not COMMON_MACRO.fullmatch(name)}
