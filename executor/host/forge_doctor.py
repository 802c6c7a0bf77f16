"""This module finds what would keep a `follow` from finishing on a repository's forge."""

import os
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from executor.config.home import Home
from executor.config.kinds import forge_at
from executor.config.settings import RepoSettings
from executor.forge import open_forge, open_tracker
from executor.forge.address import locate
from executor.forge.protocol import Gap

SSH_TIMEOUT = 10


def forge_gaps(repo: RepoSettings) -> Iterator[Gap]:
    """Yields what is missing, or raises `AttemptError` if the forge cannot be used at all.

    It starts from an empty home, so that no token or answer from before a remedy is used.
    """
    if alias := _ssh_alias(repo):
        name, host = alias
        yield Gap(
            f"{name} is an ssh alias for {host}, so the forge is not at https://{name}. "
            f'Set forge_url = "https://{host.removeprefix("ssh.")}".'
        )
        return
    with tempfile.TemporaryDirectory() as folder:
        if forge := open_forge(repo, Home(Path(folder))):
            forge.check_access()
            yield from forge.gaps(repo)
            if repo.intake:
                yield from open_tracker(repo, Home(Path(folder))).gaps(repo.intake.label)


def _ssh_alias(repo: RepoSettings) -> tuple[str, str] | None:
    """Returns the host in the url and the one that ssh takes it for, if only ssh knows the name."""
    if repo.forge_url or repo.url.startswith(("http://", "https://")) or forge_at(repo.url):
        return None
    name = urlsplit(locate(repo).site).hostname or ""
    written = re.search(re.escape(name), repo.url, re.IGNORECASE)  # Ssh's patterns heed case.
    host = _ssh_hostname(written[0] if written else name)
    if not host or host == name:
        return None
    if not forge_at(f"https://{host.removeprefix('ssh.')}/"):
        with suppress(OSError, UnicodeError):
            socket.getaddrinfo(name, None)
            return None
    return name, host


def _ssh_hostname(name: str) -> str | None:
    """Asks the ssh that git would run for its settings, which connects to nothing."""

    def output(*argv: str) -> str:
        done = subprocess.run(
            argv, input="", capture_output=True, errors="replace", timeout=SSH_TIMEOUT
        )
        return done.stdout.strip()

    with suppress(OSError, subprocess.TimeoutExpired):
        ssh = os.environ.get("GIT_SSH_COMMAND") or output(
            "git", "-C", "/", "config", "core.sshCommand"
        )
        settings = output("sh", "-c", f'{ssh or "ssh"} -G -- "$0"', name)
        if found := re.search(r"(?m)^hostname (\S+)", settings):
            return found[1].lower()
    return None
