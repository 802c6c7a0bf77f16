"""The host's settings, as plain data: the supervisor holds them without importing a validator."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from executor.model.job import Check


@dataclass(frozen=True, kw_only=True)
class RepoSettings:
    url: str
    agent: str | None = None
    author: str | None = None  # "Name <address>"
    signing_key: str | None = None  # An absolute path to an SSH key, or a GPG key's id.
    # Each of these, where given, replaces its part of the repository's policy.
    setup: list[str] | None = None
    fix: list[str] | None = None
    checks: list[Check] | None = None
    keep: list[str] | None = None
    protected: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    home: Path
    file: Path | None = None  # The settings file that was read, if any.
    slots: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))
    lease: float = 300.0
    heartbeat: float = 5.0
    grace: float = 10.0
    retry_delay: float = 10.0
    pass_env: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    min_free_disk: int = 512 * 2**20  # Sizes are bytes; users may write "512MB" or "2GiB".
    max_log_size: int = 64 * 2**20
    repos: dict[str, RepoSettings] = field(default_factory=dict)

    def repo(self, name_or_url: str) -> RepoSettings:
        """A repository's settings, whether the job gave its name, its path or its URL."""
        if name_or_url in self.repos:
            return self.repos[name_or_url]
        identity = repo_identity(name_or_url)
        known = (repo for repo in self.repos.values() if repo_identity(repo.url) == identity)
        return next(known, RepoSettings(url=name_or_url))


def repo_identity(url: str) -> str:
    """One spelling for the ways in which people write the same remote."""
    location = url.removeprefix("file://").rstrip("/")
    if location.startswith("/"):
        return os.path.realpath(location).removesuffix("/.git")
    return location.removesuffix(".git")
