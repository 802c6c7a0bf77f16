"""This module keeps a model's provider from fetching addresses on a job's behalf.

Any command in the sandbox can ask the model. A provider's own tools would take it to a stranger's
server, with whatever it put in the address. Requests are searched and not parsed, since they may be
large. Text that only quotes a key cannot match, since its quotes have backslashes before them.
"""

import re
from contextlib import suppress

import msgspec

_FETCHES = re.compile(
    rb"""
    "type" \s*:\s* " (url | mcp | web_fetch_\d+ | web_search_(preview|\d{4}_)\w*) "
    | "type" \s*:\s* "web_search" (?! \s*,\s* "external_web_access":false)
    | "external_web_access" \s*: (?!false) | "indexed_web_access" \s*:\s* true
    | "mcp_servers" \s*:\s* \[ \s* \{
    """,
    re.VERBOSE,
)
# A tool's arguments are a string in OpenAI's dialect, so these keys are the request's own there.
_NAMES_A_FILE = re.compile(rb'"(image_url|file_url|url)"\s*:\s*"(?!data:)')
_LIVE, _CACHED = rb'"external_web_access"\s*:\s*true', b'"external_web_access":false'
_ESCAPED_LETTER = re.compile(rb"\\u00(3[0-9]|5[fF]|6[1-9a-fA-F]|7[0-9aA])")
REFUSAL = (
    "The request would have the provider fetch an address, which this job's network does not "
    'allow. If the job needs that, set `network = "public"`.'
)


class _SearchSettings(msgspec.Struct):
    external_web_access: bool = True


class _Search(msgspec.Struct):
    settings: _SearchSettings


def confine(body: bytearray, dialect: str, route: str) -> bool:
    """Turns a request's live web search into one of the provider's index, in place.

    Says whether the request then has the provider fetch nothing.
    """
    if re.search(_LIVE, body):
        body[:] = re.sub(_LIVE, _CACHED, body)
    plain = _ESCAPED_LETTER.sub(lambda found: bytes([int(found[1], 16)]), body)
    if _FETCHES.search(plain):
        return False
    if route.endswith("/search"):
        with suppress(ValueError, RecursionError):
            return not msgspec.json.decode(body, type=_Search).settings.external_web_access
        return False
    return dialect != "openai" or not _NAMES_A_FILE.search(plain)
