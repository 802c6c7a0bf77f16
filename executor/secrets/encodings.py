"""This module lists the forms in which programs commonly print a secret.

A secret is recognised as it is, escaped for JSON or a URL, and inside base64, even where that is
wrapped into lines. A secret of several lines is also recognised by its parts.
"""

import base64
import json
import os
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

SHORTEST = 8  # Anything shorter turns up in ordinary output by chance.
WINDOW = 16  # The length of the pieces by which base64 is recognised.
LINE_ENDS = (b"\n", b"\r\n", rb"\n", rb"\r\n", rb"\\n")
PEM_ARMOUR = re.compile(r"-----(BEGIN|END) [A-Z\d ]+-----")
PLAIN_WORD = re.compile(r"[a-z]{1,15}")
LONG_WORD = re.compile(r"[A-Za-z\d+/_-]{20,}")


def patterns(secret: str, *, certain: bool) -> set[bytes]:
    """Returns the byte strings that would give `secret` away.

    `certain` leaves out what honest work may hold too: plain words, and a file's boilerplate.
    """
    if certain and PLAIN_WORD.fullmatch(secret):
        return set()
    unix = secret.replace("\r\n", "\n")
    wholes, parts = {secret, unix, unix.replace("\n", "\r\n")}, set[str]()
    if "\n" in secret:
        parts = _keys_in(secret) if certain else _keys_in(secret) | _lines_of(secret)
    forms = {form for text in wholes | parts for form in _escaped(text)}
    return forms | {form for text in wholes for form in _in_base64(os.fsencode(text))}


def _lines_of(secret: str) -> set[str]:
    lines = {line.strip(' \t\r",') for line in secret.split("\n")}
    return {line for line in lines if len(line) >= SHORTEST and not PEM_ARMOUR.fullmatch(line)}


def _keys_in(secret: str) -> set[str]:
    """Returns the words that look generated, unlike the boilerplate of a file of credentials."""
    return {word for word in LONG_WORD.findall(secret) if sum(map(str.isdigit, word)) > 1}


def _escaped(text: str) -> set[bytes]:
    """Returns `text` as it is, in a URL, and in JSON that is encoded once or twice."""
    once, raw = _in_json(text), os.fsencode(text)
    in_url = {quote(raw, safe) for safe in ("", "/", "!*'()")} | {quote_plus(raw)}
    in_url |= {re.sub("%..", lambda match: match[0].lower(), form) for form in in_url}
    twice = {form for first in once for form in _in_json(first)}
    return {os.fsencode(form) for form in {text} | once | twice | in_url}


def _in_json(text: str) -> set[str]:
    plain, in_ascii = (json.dumps(text, ensure_ascii=only)[1:-1] for only in (False, True))
    as_go_does = re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", plain)
    return {plain, in_ascii, in_ascii.replace("/", "\\/"), as_go_does}


def _in_base64(raw: bytes) -> Iterator[bytes]:
    """Yields pieces of the base64 of any data that holds `raw`, at any offset.

    They use only the characters that do not depend on what surrounds the secret.
    """
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw)[-WINDOW:]
        for offset in range(3):
            first, end = (0, 2, 3)[offset], (offset + len(raw)) * 4 // 3
            core = encode(bytes(offset) + raw)[first:end]
            yield from _wrapped_forms(core, -first % 4)


def _wrapped_forms(core: bytes, lead: int) -> Iterator[bytes]:
    """Yields pieces of `core` that match wherever its lines are broken.

    Lines break between groups of four characters, the first of which starts at `lead`. So
    overlapping windows cover all but a short end, which is yielded together with its line break.
    """
    yield from (core[:WINDOW], core[-WINDOW:], core[lead : lead + WINDOW])
    for at in range(lead, len(core), 4):
        before, after = core[max(0, at - WINDOW) : at], core[at : at + WINDOW]
        if len(after) == WINDOW:
            yield after
        # With less before the break, ordinary lines would be held back as possible beginnings.
        if len(before) >= 4 and min(len(before), len(after)) < WINDOW:
            yield from (before + line_end + after for line_end in LINE_ENDS)
