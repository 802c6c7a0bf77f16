"""The ways in which programs commonly print a secret."""

import base64
import json
import os
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

SHORTEST = 8  # Anything shorter turns up in ordinary output by chance.
WINDOW = 16
LINE_ENDS = (b"\n", b"\r\n", rb"\n", rb"\r\n", rb"\\n")
PEM_ARMOUR = re.compile(r"-----(BEGIN|END) [A-Z\d ]+-----")
PLAIN_WORD = re.compile(r"[a-z]{1,15}")
LONG_WORD = re.compile(r"[A-Za-z\d+/_-]{20,}")


def patterns(secret: str, *, certain: bool) -> set[bytes]:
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
    """Words that look generated, as opposed to the boilerplate of a file of credentials."""
    return {word for word in LONG_WORD.findall(secret) if sum(map(str.isdigit, word)) > 1}


def _escaped(text: str) -> set[bytes]:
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
    """Only the characters that do not depend on what surrounds the secret."""
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw)[-WINDOW:]
        for offset in range(3):
            first, end = (0, 2, 3)[offset], (offset + len(raw)) * 4 // 3
            core = encode(bytes(offset) + raw)[first:end]
            yield from _however_wrapped(core, -first % 4)


def _however_wrapped(core: bytes, lead: int) -> Iterator[bytes]:
    """Lines break between groups of four, so overlapping windows cover all but a short end."""
    yield from (core[:WINDOW], core[-WINDOW:], core[lead : lead + WINDOW])
    for at in range(lead, len(core), 4):
        before, after = core[max(0, at - WINDOW) : at], core[at : at + WINDOW]
        if len(after) == WINDOW:
            yield after
        # With less before the break, ordinary lines would be held back as possible beginnings.
        if len(before) >= 4 and min(len(before), len(after)) < WINDOW:
            yield from (before + line_end + after for line_end in LINE_ENDS)
