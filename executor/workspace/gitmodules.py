"""This module reads what a commit says of its submodules, and decides which URLs may be fetched."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from executor.model.errors import AttemptError, ErrorKind
from executor.workspace.git import Git, without_credentials
from executor.workspace.mirror import Mirror

FILE, GITLINK = ".gitmodules", "160000"
NETWORK_URL = re.compile(
    r"(?:https?|ssh|git)://(?:\w[^/@]*@)?(?P<host>\w[\w.-]*|\[[\da-fA-F:]+\])(?::\d+)?(?:/|\Z)"
    r"|(?:\w[\w.-]*@)?(?P<scp_host>\w[\w.-]*):(?!:|//|-)"
)
LOCAL_URL = re.compile(r"(file://)?/")
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]|%0[aAdD]")


@dataclass(frozen=True)
class Declaration:
    name: str
    url: str  # As written, so perhaps relative.
    update: str


def declared_at(mirror: Mirror, commit: str) -> dict[str, Declaration]:
    return declared(mirror.git, f"--blob={commit}:{FILE}")


def declared(git: Git, source: str) -> dict[str, Declaration]:
    """Returns the declared submodules by path. A missing or malformed file declares none."""
    listing = git("config", "-z", "--no-includes", source, "--list", ok=(0, 1, 128)).fields
    sections: dict[str, dict[str, str]] = {}
    for key, _, value in (entry.partition("\n") for entry in listing):
        if found := re.fullmatch(r"submodule\.(.+)\.(\w+)", key):
            sections.setdefault(found[1], {})[found[2]] = value
    return {
        keys["path"]: Declaration(name, keys.get("url", ""), keys.get("update", ""))
        for name, keys in sections.items()
        if "path" in keys
    }


def gitlinks_at(mirror: Mirror, commit: str) -> dict[str, str]:
    """Returns the commit of each submodule, by path."""
    rows = (row.split("\t", 1) for row in mirror.git("ls-tree", "-r", "-z", commit).fields)
    return {path: entry.split()[2] for entry, path in rows if entry.startswith(GITLINK)}


def admitted_url(parent: str, module: Declaration, trusted: Iterable[Declaration]) -> str:
    """Returns a submodule's URL. A new one must be HTTPS, or on a server that the base uses."""
    url = resolve(parent, module.url)
    require_readable(parent, url)
    servers = {_server(parent), *(_server(resolve(parent, known.url)) for known in trusted)}
    if _server(url) not in servers and not url.startswith("https://"):
        raise _refusal(url, "a new submodule must use HTTPS or a server that the base uses")
    if ".." in re.split(r"[/\\]", module.name) or module.update.startswith("!"):
        raise _refusal(url, f"git forbids the name or update command of {module.name}")
    return url


def require_readable(parent: str, url: str) -> None:
    """Refuses a URL that could run a program, or is a local path in a remote repository."""
    if CONTROL_CHARACTER.search(url) or not (_server(url) or LOCAL_URL.match(url)):
        raise _refusal(url, "it is not an HTTP, SSH or git URL, nor an absolute path")
    if not _server(url) and not LOCAL_URL.match(parent):
        raise _refusal(url, "only a repository on this host may name a path on it")


def resolve(parent: str, url: str) -> str:
    """Resolves a relative URL along its parent's path, and never off its server."""
    if not url.startswith(("./", "../")):
        return url
    start = NETWORK_URL.match(parent) or LOCAL_URL.match(parent)
    if not start:
        raise _refusal(url, "the repository's own URL has no path for it to be relative to")
    path = os.path.normpath(os.path.join(parent[start.end() :], url))
    if path.split("/")[0] == "..":
        raise _refusal(url, "it leads above the top of the repository's server")
    return start[0] + path if start[0].endswith(("/", ":")) else f"{start[0]}/{path}"


def _server(url: str) -> str | None:
    found = NETWORK_URL.match(url)
    return (found["host"] or found["scp_host"]).lower() if found else None


def _refusal(url: str, reason: str) -> AttemptError:
    message = f"The URL {without_credentials(url)!r} is refused: {reason}."
    return AttemptError(ErrorKind.UNFETCHABLE, message)
