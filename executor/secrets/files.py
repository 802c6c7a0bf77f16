"""This module reads every file that holds a secret, so that all of them take the same forms.

A file may be saved as any editor saves it: with a byte order mark, with CRLF, or as UTF-16. It is
read again at each use, so that it can be replaced while the supervisor runs. A pipe gives its
content only once, and is therefore refused. No message quotes the content.
"""

import codecs
import os
import re
import stat
from pathlib import Path

from executor.model.errors import AttemptError, ErrorKind, InputError

LARGEST_SECRET = 2**16


def read_secret(file: str | Path, what: str, limit: int = LARGEST_SECRET) -> str:
    """Returns a file's text without its last line end, or raises `InputError` naming `what`."""
    try:
        return _read(file, limit)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{what} cannot be read from {file}: {cause}.") from error


def read_token(file: str, setting: str) -> str:
    """Returns the token in the file that a setting names. It must be fit for an HTTP header."""
    if not re.fullmatch(r"[!-~]+", token := read_secret(file, f"The {setting}").strip()):
        raise InputError(f"The {setting} {file} must hold a token and nothing else.")
    return token


def read_forge_token(file: str) -> str:
    """Returns the token for both a forge's API and git, or fails the attempt."""
    try:
        return read_token(file, "forge_token_file")
    except InputError as error:
        raise AttemptError(ErrorKind.FORGE_REFUSED, str(error)) from None


def _read(file: str | Path, limit: int) -> str:
    # Without O_NONBLOCK, opening a named pipe would wait for a writer.
    with open(file, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as held:
        if not stat.S_ISREG(os.fstat(held.fileno()).st_mode):
            raise ValueError("it is not a regular file")
        content = held.read(limit + 1)
    if len(content) > limit:
        raise ValueError(f"it is over {limit // 2**10} KiB")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16").encode()
    text = os.fsdecode(content.removeprefix(codecs.BOM_UTF8)).replace("\r\n", "\n").rstrip("\r\n")
    if "\0" in text:
        raise ValueError("it holds a NUL character; save it as UTF-8")
    if not text.strip():
        raise ValueError("it is empty")
    return text
