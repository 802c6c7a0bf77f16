"""This module says where a repository's token comes from, for the API and for git alike."""

import os
import shlex
import sys
from contextlib import suppress
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from executor.config.home import Home
from executor.config.kinds import DEFAULT_GIT_USER, declared_forge
from executor.config.settings import RepoSettings
from executor.forge.address import locate
from executor.model.errors import AttemptError
from executor.secrets.files import read_forge_token

HELPER = "executor.forge.git_helper"


class Login(Protocol):
    """Gives a token. It is asked for each request, since tokens are replaced while a job runs."""

    def token(self) -> str: ...

    def account(self) -> str:
        """Returns a text that stays the same for as long as the rights and the rate limit do."""

    def discard(self, token: str) -> bool:
        """Takes note that the forge refused a token, and says whether there is another to try."""


class TokenFile(NamedTuple):
    """Implements `Login` for a token that the user keeps in a file."""

    file: str

    def token(self) -> str:
        return read_forge_token(self.file)

    def account(self) -> str:
        return self.token()

    def discard(self, token: str) -> bool:
        return self.token() != token


def git_credentials(repo: RepoSettings, home: Home) -> dict[str, str]:
    """Returns the variables that make git ask our helper for the forge's host, and for no other.

    They hold no token. They turn the user's own helpers off for that host, or git would have those
    store ours.
    """
    if app := repo.github_app:
        address = locate(repo)
        source = ["app", app.app_id, app.key_file, address.site, address.owner, address.name]
        source.append(str(home.path))
    elif repo.forge_token_file:
        read_forge_token(repo.forge_token_file)  # Through git, the cause would be harder to read.
        source = ["file", repo.forge_token_file]
    else:
        return {}
    user = declared_forge(repo.forge_kind).git_user if repo.forge_kind else DEFAULT_GIT_USER
    command = shlex.join([sys.executable, "-P", "-m", HELPER, user, *source])
    helper = f'!f() {{ test "$1" = store || exec {command} "$1"; }}; f'
    count, variables = int(os.environ.get("GIT_CONFIG_COUNT") or 0), {}
    for origin in _origins(repo):
        for value in ("", helper):
            variables[f"GIT_CONFIG_KEY_{count}"] = f"credential.{origin}.helper"
            variables[f"GIT_CONFIG_VALUE_{count}"] = value
            count += 1
    return variables | {"GIT_CONFIG_COUNT": str(count)}


def _origins(repo: RepoSettings) -> list[str]:
    """Lists the forge's addresses. A repository on SSH may have submodules or LFS on HTTPS."""
    urls = [repo.url] if repo.url.startswith(("http://", "https://")) else []
    if urls and urlsplit(repo.url).password:
        return []
    with suppress(AttemptError):
        urls += [locate(repo).site] if repo.forge_kind else []
    return sorted(
        {f"{url.scheme}://{url.netloc.rpartition('@')[2]}" for url in map(urlsplit, urls)}
    )
