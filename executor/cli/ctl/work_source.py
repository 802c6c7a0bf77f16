"""Fetching a job's work for the operator: from this home's mirror, else from the remote."""

import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from executor.config.home import Home
from executor.config.settings import Settings, repo_identity
from executor.model.errors import AttemptError
from executor.model.job import Job
from executor.model.patch import Work
from executor.process import files
from executor.workspace.git import git_credentials, host_environment, without_credentials
from executor.workspace.mirror import folder_name
from executor.workspace.remote import BRANCHES, FETCH, SHA256_LENGTH, TAGS, TRACKING

WORK_REF = "refs/executor/work"  # Also keeps earlier checkpoints and what was set aside.


class WorkSource:
    def __init__(self, settings: Settings, job: Job, work: Work) -> None:
        self._repo, self._work = settings.repo(job.repo or ""), work
        name = folder_name(without_credentials(repo_identity(self._repo.url)))
        self._mirror = Home(settings.home).repos / name / "mirror.git"
        self._in_mirror = ["git", f"--git-dir={self._mirror}"]

    @cached_property
    def is_here(self) -> bool:
        if not self._mirror.is_dir():
            return False
        argv = [*self._in_mirror, "cat-file", "-e", "--end-of-options", self._work.commit]
        return subprocess.run(argv, env=host_environment(), capture_output=True).returncode == 0

    def patch(self, *, binary: bool) -> Iterable[bytes]:
        command, *options = self._work.diff_arguments
        argv = [*self._in_mirror, command, *["--binary"] * binary, *options]
        with subprocess.Popen(argv, env=host_environment(), stdout=subprocess.PIPE) as git:
            yield from git.stdout or ()
        if git.returncode:
            raise OSError(f"git diff failed in {self._mirror}")

    def clone(self, folder: Path, branch: str) -> None:
        """A failure leaves the folder as it was: empty, or not there."""
        existed = folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            self._fetch(folder)
            self._check_out(folder, branch)
        except BaseException:
            for path in list(folder.iterdir()) if existed else [folder]:
                files.remove(path)
            raise

    def _fetch(self, folder: Path) -> None:
        url, commit = self._repo.url, self._work.commit
        object_format = "sha256" if len(commit) == SHA256_LENGTH else "sha1"
        _git(folder, "init", "-q", f"--object-format={object_format}")
        origin = without_credentials(url) if url.startswith("http") else url
        _git(folder, "remote", "add", "--", "origin", origin)
        source, heads = (str(self._mirror), TRACKING) if self.is_here else (url, BRANCHES)
        refs = (f"+{heads}*:{TRACKING}*", f"+{TAGS}*:{TAGS}*", f"+{commit}:{WORK_REF}")
        fetch = ("-c", "protocol.version=2", *FETCH, "--update-shallow", "--", source, *refs)
        try:
            _git(folder, *fetch, **({} if self.is_here else git_credentials(self._repo)))
        except (OSError, AttemptError) as error:
            advice = " This home lacks the work. Run this on the host that did it."
            raise OSError(f"{error}{advice * (not self.is_here)}") from None

    def _check_out(self, folder: Path, branch: str) -> None:
        # Large files that were never pushed lie only in the mirror.
        lfs = ("-c", f"lfs.storage={self._mirror / 'lfs'}") if self.is_here else ()
        _git(folder, *lfs, "checkout", "-q", "--no-track", "-B", branch, WORK_REF)
        if self._work.is_checkpoint:
            _git(folder, "reset", "-q", "--mixed", f"{WORK_REF}^")
        else:
            _git(folder, "config", f"branch.{branch}.remote", "origin")
            _git(folder, "config", f"branch.{branch}.merge", BRANCHES + branch)
            # The mirror may not have been fetched since the push.
            with suppress(OSError):
                _git(folder, "update-ref", TRACKING + branch, WORK_REF, "")


def _git(folder: Path, /, *arguments: str, **variables: str) -> None:
    env = host_environment() | variables
    done = subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True)
    if done.returncode:
        said = without_credentials(done.stderr.decode(errors="replace"))
        raise OSError(f"git failed: {' '.join(said.split())}")
