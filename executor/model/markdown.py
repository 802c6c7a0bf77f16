"""This module writes other people's words as Markdown that reads as prose and does nothing.

Paragraphs, lists and code keep their form. Nothing becomes HTML, an image, a disguised link, a
mention, a reference to an issue or a command for a bot.
"""

import re

JOINER = "\u2060"  # It is invisible, and ends whatever a forge would have recognised.
CODE_BLOCK = re.compile(r"(?ms)^ {0,3}(`{3,}|~{3,}) ?[\w+#-]* *\n(.*?)^ {0,3}\1[ \t]*$")
# Only after a space does every renderer agree that a backtick opens code. A URL could swallow it.
CODE_SPAN = re.compile(r"((?<!\S)\(?`[^`|]+`(?!`))")
LIST_MARKS = re.compile(r"(\s*)((?:(?:[-*+]|\d{1,9}[.)])\s+(?=\S))*)(.*)")
DEEPEST_INDENT = 3  # Any more could start a code block.
SPECIAL = re.compile(r"[\\`*\[\]<>|~$]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|^[#=:+-]")
ACTIVE = re.compile(r"(?i)(?<![a-z0-9])@(?=\w)|(?:[#!]|\bGH-)(?=\d)|^/(?=\w)")


def fenced(text: str) -> str:
    """Wraps text in a Markdown code block that nothing in the text can close."""
    fence = "```"
    while fence in text:
        fence *= 2
    return f"{fence}\n{text.rstrip()}\n{fence}"


def prose(text: str) -> str:
    """Escapes text, apart from its lists and its code."""
    text, parts, at = "\n".join(text.splitlines()), [], 0
    for block in CODE_BLOCK.finditer(text):
        parts += [_paragraphs(text[at : block.start()]), fenced(block[2])]
        at = block.end()
    return "\n\n".join(filter(None, [*parts, _paragraphs(text[at:])]))


def _paragraphs(text: str) -> str:
    return "\n".join(map(_line, text.strip().split("\n")))


def _line(line: str) -> str:
    indent, marks, rest = LIST_MARKS.findall(line)[0]
    lead = f"{' ' * min(len(indent), DEEPEST_INDENT)}{' '.join(marks.split())} " if marks else ""
    pieces = CODE_SPAN.split(rest.rstrip())
    pieces[::2] = (
        SPECIAL.sub(r"\\\g<0>", ACTIVE.sub(rf"\g<0>{JOINER}", piece)) for piece in pieces[::2]
    )
    return lead + "".join(pieces)
