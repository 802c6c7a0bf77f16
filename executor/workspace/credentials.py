"""Letting a forge's token serve git over HTTP too."""

import base64
import os
from pathlib import Path
from urllib.parse import urlsplit

from executor.config.settings import RepoSettings
from executor.model.errors import AttemptError, ErrorKind


def git_credentials(repo: RepoSettings) -> dict[str, str]:
    """Variables, so that the token is in no file and on no command line."""
    url = urlsplit(repo.url) if repo.url.startswith(("http://", "https://")) else None
    if not (url and repo.forge_token_file) or url.password:
        return {}
    try:
        token = Path(repo.forge_token_file).read_text("utf-8-sig").strip()
    except (OSError, ValueError) as error:
        message = f"The forge_token_file cannot be read: {error}"
        raise AttemptError(ErrorKind.FORGE_REFUSED, message) from error
    login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    at = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    return {
        "GIT_CONFIG_COUNT": str(at + 1),
        f"GIT_CONFIG_KEY_{at}": f"http.{url.scheme}://{url.netloc.rpartition('@')[2]}/.extraHeader",
        f"GIT_CONFIG_VALUE_{at}": f"Authorization: Basic {login}",
    }
