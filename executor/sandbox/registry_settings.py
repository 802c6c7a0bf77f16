"""This module gives a sandbox copies of the user's registry settings, with or without logins.

Setup and the checks share a HOME, and only one of them may have the logins. So a HOME holds links
into `INSIDE`, where each program has the copies mounted that it is trusted with.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from netrc import NetrcParseError, netrc
from pathlib import Path
from xml.etree import ElementTree

from executor.process import files
from executor.sandbox.registry_formats import Reducer

INSIDE = "/run/executor-settings"
_PATH = re.compile(r"""(?:(?<=file://)|(?<![^\s="'>,]))/[^/\s"'<,][^\s"'<,]*""")
_QUOTED_PATH = re.compile(r"""(?m)(?:= *|["'])(/[^/\n"'][^\n"']*)""")  # It may hold spaces.
_HOST = re.compile(r"://(?:[^/\s]*@)?([\w.-]+)")


@dataclass
class RegistrySettings:
    """Holds the reduced text of each file of settings."""

    in_home: dict[str, str] = field(default_factory=dict)  # By path from HOME.
    in_system: dict[str, str] = field(default_factory=dict)  # By absolute path.
    logins: dict[str, list[str]] = field(default_factory=dict)  # By the file that has them.

    def install(self, copies: Path, home: Path) -> None:
        """Fills the folder for `INSIDE`, unless an earlier program has it, and links HOME to it."""
        if not copies.exists():
            copies.mkdir(parents=True)
            for name, text in self.in_home.items():
                (copies / name).parent.mkdir(parents=True, exist_ok=True)
                (copies / name).write_text(text, encoding="utf-8", errors="replace")
        for name in self.in_home:
            files.link_below(home, name, f"{INSIDE}/{name}")


def read_registry_settings(env: Mapping[str, str], *, with_logins: bool) -> RegistrySettings:
    """Reads the user's and the system's files. `env` must be the host's own environment."""
    found = RegistrySettings()
    for target, source, reduce in _sources(env):
        reducer = Reducer(env, with_logins=with_logins)
        # A file that its own tool would refuse is left out.
        with suppress(OSError, ValueError, TypeError, AttributeError, ElementTree.ParseError):
            texts = found.in_system if target.startswith("/") else found.in_home
            texts[target] = reduce(reducer, _read(source))
            if reducer.logins:
                found.logins[source] = reducer.logins
    _add_netrc(found, env, with_logins=with_logins)
    return found


def paths_named(found: RegistrySettings, variables: Mapping[str, str]) -> list[str]:
    """Returns the paths in the settings, such as certificates and folders of packages."""
    values = (f"={value}" for value in variables.values())
    text = "\n".join([*found.in_home.values(), *found.in_system.values(), *values])
    named = dict.fromkeys(map(str.strip, [*_PATH.findall(text), *_QUOTED_PATH.findall(text)]))
    return list(filter(os.path.exists, named))


def _sources(env: Mapping[str, str]) -> Iterator[tuple[str, str, Callable[[Reducer, str], str]]]:
    """Yields each file's place in the sandbox, its place on the host, and its format."""
    home = env.get("HOME", "/nonexistent")
    config = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
    npmrc = env.get("NPM_CONFIG_USERCONFIG") or env.get("npm_config_userconfig")
    yield ".npmrc", npmrc or f"{home}/.npmrc", Reducer.lines
    yield ".config/pnpm/rc", f"{config}/pnpm/rc", Reducer.lines
    yield ".yarnrc", f"{home}/.yarnrc", Reducer.lines
    yield ".yarnrc.yml", f"{home}/.yarnrc.yml", Reducer.yarn
    if not (pip := env.get("PIP_CONFIG_FILE")):
        yield ".pip/pip.conf", f"{home}/.pip/pip.conf", Reducer.lines
    yield ".config/pip/pip.conf", pip or f"{config}/pip/pip.conf", Reducer.lines
    yield ".config/uv/uv.toml", env.get("UV_CONFIG_FILE") or f"{config}/uv/uv.toml", Reducer.uv
    yield ".config/go/env", env.get("GOENV") or f"{config}/go/env", Reducer.lines
    yield ".m2/settings.xml", f"{home}/.m2/settings.xml", Reducer.maven
    for path in ("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/etc/npmrc"):
        yield path, path, Reducer.lines
    yield "/etc/uv/uv.toml", "/etc/uv/uv.toml", Reducer.uv
    yield "/etc/maven/settings.xml", "/etc/maven/settings.xml", Reducer.maven
    # Cargo's home is the shared cache, but it also reads every folder above the one it runs in.
    cargo = env.get("CARGO_HOME") or f"{home}/.cargo"

    def with_tokens(reducer: Reducer, text: str) -> str:
        tokens = f"{cargo}/credentials.toml"
        return reducer.cargo(text, _read(tokens) if os.access(tokens, os.R_OK) else "")

    for name in ("config.toml", "config"):
        yield "/.cargo/config.toml", f"{cargo}/{name}", with_tokens


def _add_netrc(found: RegistrySettings, env: Mapping[str, str], *, with_logins: bool) -> None:
    """Adds the logins in `.netrc` for the hosts that the settings name, and for no other."""
    source = env.get("NETRC") or f"{env.get('HOME', '/nonexistent')}/.netrc"
    urls = (env[name] for name in env if re.search(r"INDEX|FIND_LINKS|GOPROXY", name))
    text = "\n".join([*found.in_home.values(), *found.in_system.values(), *urls])
    with suppress(OSError, ValueError, NetrcParseError):
        known = netrc(source).hosts
        if logins := {host: known[host] for host in _HOST.findall(text) if host in known}:
            found.logins[source] = [password or "" for _, _, password in logins.values()]
            if with_logins:
                found.in_home[".netrc"] = "".join(
                    f"machine {host} login {_word(user)} password {_word(password or '')}\n"
                    for host, (user, _, password) in logins.items()
                )


def _word(text: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", text)
    return text if re.fullmatch(r'[^\s"\\]+', text) else f'"{escaped}"'


def _read(path: str) -> str:
    return Path(path).read_bytes().decode("utf-8-sig", errors="replace")
