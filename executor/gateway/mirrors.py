"""This module finds the package mirrors that a user has configured, in variables and in files.

Only the user's and the system's files are read. A worktree's own `.npmrc` is a worker's to write.
"""

import re
import tomllib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from executor.process.environment import MIRRORS

_URL = re.compile(r"https?://[^\s,|\"'<>]+", re.IGNORECASE)
_VARIABLE = re.compile(MIRRORS, re.IGNORECASE | re.VERBOSE)
# A setting of pip, npm, Yarn or go, with any indented lines that continue it.
_SETTING = re.compile(
    r"""^[ \t]*"?(?:(?:extra[-_])?index[-_]url | find[-_]links | (?:@[\w.-]+:)?registry | disturl
    | npmRegistryServer | GOPROXY | GOSUMDB)"?[ \t=:](.*(?:\n[ \t]+https?://.*)*)""",
    re.MULTILINE | re.VERBOSE,
)
_TOML_KEYS = {"index", "registry", "url", "index-url", "extra-index-url", "find-links"}


def mirrors_in_variables(env: Mapping[str, str]) -> list[str]:
    """Returns the URLs in the variables by which package managers are sent to a mirror."""
    values = (value for name, value in env.items() if _VARIABLE.fullmatch(name))
    return [url for value in values for url in _URL.findall(value)]


def mirrors_of_user(env: Mapping[str, str]) -> list[str]:
    """Returns the URLs of the mirrors that this environment and its user's files name."""
    found = mirrors_in_variables(env)
    for path, read in _files(env):
        with suppress(OSError, ValueError, ElementTree.ParseError):  # Its own tool will complain.
            values = read(Path(path).read_bytes().removeprefix(BOM_UTF8).decode(errors="replace"))
            found += [url for value in values for url in _URL.findall(value)]
    return found


def _files(env: Mapping[str, str]) -> Iterator[tuple[str, Callable[[str], list[str]]]]:
    home = env.get("HOME", "/nonexistent")
    config = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
    cargo = env.get("CARGO_HOME") or f"{home}/.cargo"
    named = ("PIP_CONFIG_FILE", "NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "GOENV")
    in_lines = [
        *map(env.get, named),
        *(f"{config}/{name}" for name in ("pip/pip.conf", "pnpm/rc", "go/env")),
        *(f"{home}/{name}" for name in (".pip/pip.conf", ".npmrc", ".yarnrc", ".yarnrc.yml")),
        *("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/etc/npmrc"),
    ]
    in_toml = [env.get("UV_CONFIG_FILE"), f"{config}/uv/uv.toml", "/etc/uv/uv.toml"]
    in_toml += [f"{cargo}/config.toml", f"{cargo}/config"]
    yield from ((path, _SETTING.findall) for path in in_lines if path)
    yield from ((path, _toml_values) for path in in_toml if path)
    yield from ((f"{folder}/settings.xml", _maven_urls) for folder in (f"{home}/.m2", "/etc/maven"))


def _toml_values(text: str) -> list[str]:
    def walk(key: str, value: object) -> Iterator[str]:
        if isinstance(value, dict):
            yield from (found for pair in value.items() for found in walk(*pair))
        elif isinstance(value, list):
            yield from (found for each in value for found in walk(key, each))
        elif key in _TOML_KEYS:
            yield str(value)

    return list(walk("", tomllib.loads(text)))


def _maven_urls(text: str) -> list[str]:
    """Returns the URLs of mirrors and repositories, but for the mirror that blocks plain HTTP."""
    entries = ElementTree.fromstring(text).iterfind(".//{*}url/..")
    return [e.findtext("{*}url", "") for e in entries if e.findtext("{*}blocked") != "true"]
