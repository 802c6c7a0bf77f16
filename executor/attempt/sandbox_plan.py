"""What each program of a sandboxed job may see and write."""

import itertools
import os
import pwd
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from executor.agents.guard.launcher import ensure_launcher, runtime_paths
from executor.attempt.scratch import Scratch
from executor.config.home import Home
from executor.config.settings import RepoSettings, Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.model.job import Job
from executor.process import files

if TYPE_CHECKING:
    from executor.sandbox.bwrap import Sandbox

SANDBOXES_OWN = ("/", "/proc", "/dev", "/tmp")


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
        from executor.sandbox.bwrap import Sandbox
        from executor.sandbox.toolchains import cache_variables, find_toolchains

        scratch, repo = self._scratch, self._repo
        home, tmp = job_home or scratch.root / "home", scratch.root / f"tmp-{next(self._folders)}"
        caches = [self.cache] if self.cache else []
        for folder in (home, tmp, *caches):
            folder.mkdir(parents=True, exist_ok=True)
        os.utime(home)
        tools = find_toolchains(os.environ, [*programs, sys.executable])
        mounts, shared = list(map(Path, repo.mounts)), list(map(Path, repo.writable_mounts))
        for path in (*mounts, *shared):
            _require_mountable(path, shared)
        # Within another mount, a link stays a link, and needs its target.
        mounts += [path.resolve() for path in mounts]
        sandbox = Sandbox(
            tmp=tmp,
            visible=[*tools.paths, *runtime_paths(), *mounts, *self.mounts],
            shared=shared,
            passwd=_write_passwd(tmp.with_suffix(".passwd"), home),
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


def _write_passwd(path: Path, home: Path) -> Path:
    """Java, ssh and others ask the user database for the home, and never look at HOME."""
    from executor.sandbox.bwrap import GID, UID

    name = "executor"
    with suppress(KeyError):
        name = pwd.getpwuid(os.getuid()).pw_name
    path.write_bytes(os.fsencode(f"{name}:x:{UID}:{GID}::{home}:/bin/bash\n"))
    return path


def _require_mountable(path: Path, writable: Sequence[Path]) -> None:
    real = os.path.realpath(path)
    if not os.path.exists(path):
        fault = "it does not exist"
    elif real in SANDBOXES_OWN:
        fault = f"a sandbox has a {real} of its own"
    elif any(_has_link_below(folder, path) for folder in writable):
        fault = "it is reached through a link in a writable mount, which a job could have made"
    else:
        return
    message = f"{path} cannot be mounted: {fault}. Mend the repository's mounts in the settings."
    raise AttemptError(ErrorKind.SANDBOX_FAILED, message)


def _has_link_below(folder: Path, path: Path) -> bool:
    real = Path(os.path.realpath(folder))
    links = filter(Path.is_symlink, (path, *path.parents))
    return any(link.parent.resolve().is_relative_to(real) for link in links)
