"""This module makes every client in a sandbox trust the gateway's authority, with no setting.

One bundle holds the system's authorities, all that the user or the job names, and the gateway's.
It stands in for the system's bundle and for each file that the user's settings name, and variables
lead to it the clients that carry authorities of their own.
"""

import os
import re
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from executor.gateway import java_stores
from executor.gateway.authority import Authority
from executor.gateway.mirror_access import CERTIFICATE, MirrorAccess
from executor.model.records import replace
from executor.process.environment import CA_FILES
from executor.sandbox.bwrap import Sandbox
from executor.sandbox.registry_settings import RegistrySettings, paths_named, read_registry_settings

INSIDE = "/run/executor-trust"
BUNDLE, EXTRAS = "bundle.pem", "extras.pem"
SYSTEM_BUNDLES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem"),
    "/etc/ssl/cert.pem",
)
# These are always set. The first two add to a client's own list, and a long file slows its start.
ADDING = ("NODE_EXTRA_CA_CERTS", "DENO_CERT")
REPLACING = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "HEX_CACERTS_PATH")
# These are changed only where they are set, since they would outrank a project's own settings.
OTHERS = re.compile(
    "|".join(CA_FILES) + r"|NIX_SSL_CERT_FILE|(P?NPM_CONFIG|YARN|COMPOSER)_CAFILE"
    r"|YARN_(HTTPS_)?CA_FILE_PATH|(CONDA|MAMBA)_SSL_VERIFY|BUNDLE_SSL_CA_CERT",
    re.IGNORECASE,
)
IDENTITY = re.compile(r"(?i)(CLIENT_(CERT|KEY)|(CERT|KEY)FILE|GIT_SSL_(CERT|KEY)|HTTPS_\w+_PATH)$")
LARGEST_FILE = 2**22


class Trusting(NamedTuple):
    """Holds a program's sandbox and variables, once they trust the gateway."""

    sandbox: Sandbox
    env: dict[str, str]
    authorities: list[str]  # In PEM. The user's own, by which a registry may be verified too.
    access: MirrorAccess


def trust_gateway(
    sandbox: Sandbox, env: Mapping[str, str], cwd: Path, authority: Authority
) -> Trusting:
    """Writes a program's bundles and stores, beside its `tmp`."""
    assert sandbox.tmp
    (folder := sandbox.tmp.with_suffix(".trust")).mkdir()
    files, (in_settings, inline, text) = _Files(sandbox, cwd), _users_authorities()
    named = {k: v for k, v in env.items() if k in (*ADDING, *REPLACING) or OTHERS.fullmatch(k)}
    system = [path for path in SYSTEM_BUNDLES if os.path.exists(path)]
    standing = [path for path in (*system, *in_settings) if files.certificates(path)]
    own = authority.pem.decode()
    every = dict.fromkeys(map(files.certificates, (*standing, *named.values())))
    extras = dict.fromkeys(files.certificates(named[name]) for name in ADDING if name in named)
    (folder / BUNDLE).write_text("".join([*every, inline, own]))
    (folder / EXTRAS).write_text("".join([*extras, own]))

    amended = {INSIDE: folder} | {at: folder / BUNDLE for p in standing for at in files.places(p)}
    stand_ins, stores = _java_stores(files, env, folder, authority)
    amended |= stand_ins
    variables = dict.fromkeys(REPLACING, f"{INSIDE}/{BUNDLE}")
    variables |= {k: f"{INSIDE}/{BUNDLE}" for k, path in named.items() if files.certificates(path)}
    variables |= dict.fromkeys(ADDING, f"{INSIDE}/{EXTRAS}")
    if inline:  # Only npm takes certificates in its settings, and this outranks them.
        variables["npm_config_cafile"] = f"{INSIDE}/{BUNDLE}"
    # A file that the job has yet to make is the job's own business.
    awaited = {k for k, path in named.items() if path and files.is_awaited(path)}
    variables = {name: value for name, value in variables.items() if name not in awaited}
    of_host = (path for path in (*in_settings, *named.values()) if files.places(path))
    authorities = {*map(files.certificates, of_host), inline} - {*map(files.certificates, system)}
    # Files are read now, since a running program could put a link in the place of one.
    identity = (files.read(files.real(path)) for k, path in env.items() if IDENTITY.search(k))
    access = MirrorAccess(
        settings=text,
        env=env,
        authorities=[*every, inline],
        stores=stores,
        identity=[each.decode("ascii", "ignore") for each in identity],
    )
    return Trusting(replace(sandbox, amended=amended), {**env, **variables}, [*authorities], access)


class _Files:
    """Reads files for a program, but only those that it could read for itself."""

    def __init__(self, sandbox: Sandbox, cwd: Path) -> None:
        self._sandbox, self._cwd = sandbox, cwd
        self._mounts = {*map(str, sandbox.system), *map(str, sandbox.visible)}
        self.real = cache(lambda path: os.path.realpath(os.path.join(cwd, path)))
        self._certificates = cache(self._find_certificates)

    def certificates(self, path: str) -> str:
        """Returns the certificates in a file, and nothing else that it holds."""
        return self._certificates(self.real(path))

    def places(self, path: str) -> set[str]:
        """Returns the paths, free of links, at which read-only mounts show a file of the host's."""
        real, found = self.real(path), set()
        for spelling in {os.path.normpath(path), real}:
            steps = spelling.split("/")
            around = ("/".join(steps[:end]) for end in range(2, len(steps) + 1))
            mount = next((each for each in around if each in self._mounts), None)
            if mount and f"{real}/".startswith(f"{self.real(mount)}/"):
                found.add(mount + real.removeprefix(self.real(mount)))
        return found

    def is_awaited(self, path: str) -> bool:
        real = self.real(path)
        return _within(real, self.real(".")) and not os.path.exists(real)

    def read(self, real: str) -> bytes:
        sandbox = self._sandbox
        is_own = any(_within(real, self.real(str(each))) for each in (self._cwd, *sandbox.shared))
        is_hidden = any(_within(real, self.real(str(each))) for each in sandbox.hidden)
        if is_own or (self.places(real) and not is_hidden):
            with suppress(OSError), open(os.open(real, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                status = os.fstat(file.fileno())
                if stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST_FILE:
                    return file.read(status.st_size)
        return b""

    def _find_certificates(self, real: str) -> str:
        if os.path.isdir(real):
            return ""
        if real in map(self.real, SYSTEM_BUNDLES):  # It is public, and long to search.
            with suppress(OSError):
                return Path(real).read_bytes().decode("ascii", "ignore") + "\n"
        return _certificates_in(self.read(real).decode("ascii", "ignore"))


def _java_stores(
    files: _Files, env: Mapping[str, str], folder: Path, authority: Authority
) -> tuple[dict[str, Path], list[tuple[bytes, str]]]:
    """Writes a stand-in for each of the JVM's stores.

    Returns them by their paths inside, and what each store holds, with its password.
    """
    stores: list[tuple[bytes, str]] = []
    written: dict[str, Path | None] = {}
    found: dict[str, Path] = {}
    for path, password in java_stores.find_stores(env):
        if (real := files.real(path)) not in written:
            written[real] = None
            stores.append((original := files.read(real), password))
            if store := java_stores.with_authority(original, password, authority.der):
                written[real] = copy = folder / f"java-{len(written)}"
                copy.write_bytes(store)
        if stand_in := written[real]:
            found |= dict.fromkeys(files.places(path), stand_in)
    return found, stores


@cache
def _users_authorities() -> tuple[list[str], str, str]:
    """Returns the paths that the user's settings name, the certificates in them, and their text."""
    settings: RegistrySettings = read_registry_settings(os.environ, with_logins=False)
    if node := shutil.which("node"):  # A sandbox shows npm's global settings with its program.
        with suppress(OSError):
            npmrc = Path(node).resolve().parent.with_name("etc") / "npmrc"
            settings.in_system[str(npmrc)] = npmrc.read_text(errors="replace")
    text = "\n".join([*settings.in_home.values(), *settings.in_system.values()])
    return paths_named(settings, {}), _certificates_in(text.replace("\\n", "\n")), text


def _certificates_in(text: str) -> str:
    return "".join(f"{each}\n" for each in CERTIFICATE.findall(text))


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")
