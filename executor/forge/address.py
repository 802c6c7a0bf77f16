"""This module works out which repository, on which server, a repository's settings mean."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from executor.config.settings import RepoSettings
from executor.model.errors import AttemptError, ErrorKind

SCP_LIKE = re.compile(r"(?:[^/@]+@)?(\[[^/]+\]|[^/:]+):(?!//)(.*)")


def segment(text: str) -> str:
    """Quotes text as one segment of a path, whatever it holds."""
    return quote(text, safe="", errors="surrogateescape")


@dataclass(frozen=True)
class Address:
    """Names a repository on a forge."""

    site: str  # Of the web pages, with any sub-path and no final slash.
    owner: str
    name: str

    @property
    def full_name(self) -> str:
        return f"{self.owner}/{self.name}"

    @property
    def path(self) -> str:
        """Returns OWNER/NAME, quoted for a URL."""
        return f"{segment(self.owner)}/{segment(self.name)}"


def locate(repo: RepoSettings) -> Address:
    """Returns the repository that the settings mean, or fails saying what to set.

    `forge_url` gives the site where `url` does not. If `url` names no repository either,
    `forge_url` must end in /OWNER/NAME.
    """
    try:
        address = _address(*_split(repo.url))
        if repo.forge_url:
            address = _overridden(address, repo.forge_url)
    except ValueError as error:
        raise AttemptError(ErrorKind.FORGE_REFUSED, f"Bad url or forge_url: {error}.") from None
    if address is None:
        raise AttemptError(
            ErrorKind.FORGE_REFUSED,
            "The url names no repository on a forge. Set forge_url to https://HOST/OWNER/NAME.",
        )
    return address


def _overridden(address: Address | None, forge_url: str) -> Address | None:
    """Applies `forge_url`, which may be a site, the root of its API or a repository's page."""
    if not forge_url.lower().startswith(("http://", "https://")):
        raise ValueError("forge_url must start with https:// or http://")
    origin, path = _split(forge_url)
    if path[-2:] in (["api", "v1"], ["api", "v3"]):
        path = path[:-2]
    elif len(path) >= 2 and not (address and address.site.endswith("/".join(["", *path]))):
        return _address(origin, path)
    return address and Address("/".join([origin, *path]), address.owner, address.name)


def _split(url: str) -> tuple[str, list[str]]:
    """Returns a URL's web origin, without credentials, and its segments. A local path has none."""
    if scp := SCP_LIKE.fullmatch(url):
        url = f"ssh://{scp[1]}/{scp[2]}"
    parts = urlsplit(url)
    if not parts.hostname or parts.scheme == "file":
        return "", []
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    path = [segment for segment in parts.path.split("/") if segment]
    if parts.scheme not in ("http", "https"):
        return f"https://{host}", path
    return f"{parts.scheme}://{host}{f':{parts.port}' if parts.port else ''}", path


def _address(origin: str, path: list[str]) -> Address | None:
    if len(path) < 2:
        return None
    *prefix, owner, name = path
    return Address("/".join([origin, *prefix]), unquote(owner), unquote(name).removesuffix(".git"))
