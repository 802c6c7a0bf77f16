"""What each program of a sandboxed job may see and write."""

import itertools
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from executor.agents.launcher import ensure_launcher, runtime_paths
from executor.attempt.scratch import Scratch
from executor.config.home import Home
from executor.config.settings import RepoSettings, Settings
from executor.model.job import Job
from executor.process import files

if TYPE_CHECKING:
    from executor.process.sandbox import Sandbox


class Confinement:
    def __init__(self, job: Job, settings: Settings, home: Home, scratch: Scratch) -> None:
        self._job, self._settings, self._home, self._scratch = job, settings, home, scratch
        self.active = settings.sandbox.covers(job)
        self.mounts: list[Path] = []  # Read-only, beyond the repository's own.
        self.borrowed: Callable[[], Sequence[Path]] = tuple  # What the worktree's git reads.
        self.cache: Path | None = None
        self._folders = itertools.count()

    @cached_property
    def _repo(self) -> RepoSettings:
        return self._settings.repo(self._job.repo) if self._job.repo else RepoSettings(url="")

    def forget_checks_home(self) -> None:
        """What one commit's setup left there must not be found by another's checks."""
        if self.active:
            files.remove(self._scratch.root / "home")

    def plan(
        self, cwd: Path, job_home: Path | None, programs: Sequence[str]
    ) -> tuple["Sandbox", dict[str, str]]:
        """The sandbox, and the variables that make tools at home in it.

        Only the worker has the job's HOME, so neither its login nor its dotfiles reach a check.
        """
        from executor.process.sandbox import Sandbox
        from executor.process.toolchains import cache_variables, find_toolchains

        scratch, repo = self._scratch, self._repo
        home, tmp = job_home or scratch.root / "home", scratch.root / f"tmp-{next(self._folders)}"
        caches = [self.cache] if self.cache else []
        for folder in (home, tmp, *caches):
            folder.mkdir(parents=True, exist_ok=True)
        os.utime(home)
        tools = find_toolchains(os.environ, programs)
        sandbox = Sandbox(
            tmp=tmp,
            visible=[*tools.paths, *runtime_paths(), *map(Path, repo.mounts), *self.mounts],
            shared=list(map(Path, repo.writable_mounts)),
            hidden=[*tools.hidden, *self._settings.private_files],
            home=self._home.path,
            read_only=[
                ensure_launcher(self._home),
                scratch.prompt,
                scratch.agent,
                *self.borrowed(),
            ],
            writable=[cwd, home, scratch.outputs, *caches],
        )
        variables = cache_variables(self.cache) if self.cache else {}
        return sandbox, tools.variables | variables | {"HOME": str(home), "TMPDIR": "/tmp"}
