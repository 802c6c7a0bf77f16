"""A job's latest work, fetched for a person to read or take over.

It comes from this home's mirror if the job ran here. Otherwise a patch comes from the queue, and a
clone from the remote.
"""

import io
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from executor.config.home import Home
from executor.config.settings import Settings, repo_identity
from executor.forge.logins import git_credentials
from executor.model.errors import AttemptError, InputError
from executor.model.exchange import work_name
from executor.model.outcome import AttemptRecord, JobRecord, Work, is_cut
from executor.process import files
from executor.process.tree import with_descendants
from executor.queue.protocol import Queue
from executor.workspace.checkpoints import ASIDE_TRAILER
from executor.workspace.git import PROGRESS, host_environment, without_credentials
from executor.workspace.locks import Lock
from executor.workspace.mirror import FETCH, folder_name
from executor.workspace.remote import BRANCHES, SHA256_LENGTH, SILENCE, TAGS, TRACKING
from executor.workspace.worktree.pool import WANTED, owners, read_owner
from executor.workspace.worktree.unfinished_work import SET_ASIDE

WORK_REF = "refs/executor/work"  # Earlier checkpoints and what was set aside are reachable too.
CHECKPOINT_PATIENCE = 15.0


class SavedWork:
    """Gives the commit that a job last published or checkpointed, as a patch or as a clone."""

    def __init__(
        self,
        settings: Settings,
        queue: Queue,
        record: JobRecord,
        attempt: AttemptRecord | None = None,
    ) -> None:
        """Takes the work of `attempt` instead, where one is given."""
        self._repo = settings.repo(record.job.repo or "")
        name = folder_name(without_credentials(repo_identity(self._repo.url)))
        self._home = Home(settings.home)
        self._mirror = self._home.repos / name / "mirror.git"
        last = attempt or next(reversed(record.attempts), None)
        is_running = last and not last.outcome and record.job.repo
        work = _work_so_far(self._mirror.parent, record) if is_running else None
        if not (work or attempt):
            work = Work.latest_of(record)
        elif attempt and not work:
            work = Work.shown_by(attempt.outcome.evidence) if attempt.outcome else None
            if not work:
                raise InputError(f"attempt {attempt.number} of job {record.id} has saved no work")
        if not work:
            yet = "" if record.state.ended else f" yet: it is {record.state}"
            if last and is_running and settings.queue:
                yet += f"; its work so far is on {last.host}"
            raise InputError(f"job {record.id} has saved no work in a repository{yet}")
        self.commit, self.is_checkpoint = work.commit, work.is_checkpoint
        self.branch = record.job.branch or f"job-{record.id}"
        self._queue, self._record, self._attempt, self._work = queue, record, attempt, work
        self._host = (attempt or record.attempts[-1]).host
        self._where_else = (
            f"Run this on {self._host}, which did it."
            if settings.queue or settings.database
            else "It was discarded, or its mirror was deleted."
        )
        self._in_mirror = ["git", f"--git-dir={self._mirror}"]

    def patch(self, *, binary: bool) -> tuple[Iterable[bytes], bool]:
        """Returns the lines of the patch, and whether it is cut, as the queue's copy may be."""
        if self._is_here:
            return self._diff_in_mirror(binary), False
        job_id, host = self._record.id, self._host
        is_latest = self._work == Work.latest_of(self._record)
        number = None if is_latest or not self._attempt else self._attempt.number
        if (is_latest or number) and (stored := self._queue.diff(job_id, number)) is not None:
            return io.BytesIO(stored.encode()), is_cut(stored)
        raise InputError(f"job {job_id}: neither this home nor the queue has its work; try {host}")

    def clone(self, folder: Path, argument: str) -> None:
        """Clones the work into a folder, and refuses one that is not empty, naming `argument`.

        A failure leaves the folder as it was: empty, or not there.
        """
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{argument}: {folder} is not empty")
        folder = folder.absolute()
        existed = folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            self._fetch(folder)
            self._check_out(folder, self.branch)
            self._bring_set_aside(folder)
        except BaseException:
            for path in list(folder.iterdir()) if existed else [folder]:
                files.remove(path)
            raise

    @cached_property
    def _is_here(self) -> bool:
        return self._mirror_has(self.commit)

    def _mirror_has(self, commit: str) -> bool:
        if not self._mirror.is_dir():
            return False
        argv = [*self._in_mirror, "cat-file", "-e", "--end-of-options", commit]
        return subprocess.run(argv, env=host_environment(), capture_output=True).returncode == 0

    def _diff_in_mirror(self, binary: bool) -> Iterable[bytes]:
        command, *options = self._work.diff_arguments
        argv = [*self._in_mirror, command, *(["--binary"] if binary else []), *options]
        with tempfile.TemporaryFile() as errors:
            env = host_environment()
            with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=errors) as git:
                yield from git.stdout or ()
            if git.returncode:
                errors.seek(0)
                raise OSError(f"git diff failed in {self._mirror}: {_one_line(errors.read())}")

    def _fetch(self, folder: Path) -> None:
        url, commit = self._repo.url, self.commit
        object_format = "sha256" if len(commit) == SHA256_LENGTH else "sha1"
        _git(folder, "init", "-q", f"--object-format={object_format}")
        origin = without_credentials(url) if url.startswith("http") else url
        _git(folder, "remote", "add", "--", "origin", origin)
        source, heads = (str(self._mirror), TRACKING) if self._is_here else (url, BRANCHES)
        refs = (f"+{heads}*:{TRACKING}*", f"+{TAGS}*:{TAGS}*", f"+{commit}:{WORK_REF}")
        try:
            login = {} if self._is_here else git_credentials(self._repo, self._home)
            _download(folder, source, refs, login)
        except (OSError, AttemptError) as error:
            if self._is_here or isinstance(error, TimeoutError):
                raise OSError(str(error)) from None
            raise OSError(f"{error} This home lacks the work. {self._where_else}") from None

    def _check_out(self, folder: Path, branch: str) -> None:
        # Large files that were never pushed lie only in the mirror.
        lfs = ("-c", f"lfs.storage={self._mirror / 'lfs'}") if self._is_here else ()
        _git(folder, *lfs, "checkout", "-q", "--no-track", "-B", branch, WORK_REF)
        if self.is_checkpoint:
            _git(folder, "reset", "-q", "--mixed", f"{WORK_REF}^")
            # These were added by force. Unless they stay staged, the next commit would lose them.
            ignored = _git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard")
            _git(folder, *lfs, "update-index", "--add", "-z", "--stdin", stdin=ignored)
        else:
            _git(folder, "config", f"branch.{branch}.remote", "origin")
            _git(folder, "config", f"branch.{branch}.merge", BRANCHES + branch)
            # The mirror may not have been fetched since the push.
            with suppress(OSError):
                _git(folder, "update-ref", TRACKING + branch, WORK_REF, "")

    def _bring_set_aside(self, folder: Path) -> None:
        """Makes a ref for each commit that the work's checkpoint names as set aside."""
        checkpoint = self._work.checkpoint
        if not self.is_checkpoint:  # A published commit does not lead to its checkpoint.
            if not (checkpoint and self._mirror_has(checkpoint)):
                return
            fetch = ("-c", "protocol.version=2", *FETCH, "--update-shallow")
            _git(folder, *fetch, "--", str(self._mirror), checkpoint)
        for line in _git(folder, "cat-file", "commit", checkpoint or self.commit).split("\n"):
            if line.startswith(ASIDE_TRAILER):
                name, commit = line.removeprefix(ASIDE_TRAILER).split(" ")
                _git(folder, "update-ref", "--", SET_ASIDE + name, commit)


def _work_so_far(repository: Path, record: JobRecord) -> Work | None:
    """Asks the attempt that runs a job on this host for a checkpoint, and returns its latest."""
    name = work_name(record.id, record.submitted_at)
    for root in (root for root, owner in owners(repository) if owner.work == name):
        request, give_up = root / WANTED, time.monotonic() + CHECKPOINT_PATIENCE
        with suppress(OSError):
            request.touch()
            while request.exists() and _has_worker(root) and time.monotonic() < give_up:
                time.sleep(0.05)
            request.unlink(missing_ok=True)
        owner = read_owner(root)
        if owner and owner.work == name and owner.base_head:
            commit = owner.interim or owner.checkpoint
            return Work(commit, owner.base_head, True, commit) if commit else None
    return None


def _has_worker(root: Path) -> bool:
    if (lock := Lock(root.with_suffix(".lock"))).try_acquire():  # Its attempt is dead.
        lock.release()
        return False
    return bool((owner := read_owner(root)) and owner.unsaved_since)


def _git(folder: Path, /, *arguments: str, stdin: str = "", **variables: str) -> str:
    env = host_environment() | variables
    done = subprocess.run(
        ["git", *arguments], cwd=folder, env=env, input=os.fsencode(stdin), capture_output=True
    )
    if done.returncode:
        raise OSError(f"git failed: {_one_line(done.stderr)}")
    return os.fsdecode(done.stdout)


def _download(folder: Path, source: str, refs: Iterable[str], variables: dict[str, str]) -> None:
    """Runs `git fetch`, and ends it and its ssh once it has shown no progress for a while.

    It stays in our session, unlike a job's git, so that ssh can ask for a passphrase.
    """
    # Git shows no progress while it unpacks, or when it is told to be quiet.
    config = ("-c", "protocol.version=2", "-c", "fetch.unpackLimit=1")
    fetch = (*(word for word in FETCH if word != "-q"), "--progress", "--update-shallow")
    argv, said = ["git", *config, *fetch, "--", source, *refs], bytearray()
    env, nothing = host_environment() | variables, subprocess.DEVNULL
    with subprocess.Popen(argv, cwd=folder, env=env, stdin=nothing, stderr=subprocess.PIPE) as git:
        assert git.stderr
        while select.select([git.stderr], [], [], SILENCE)[0]:
            if not (more := os.read(git.stderr.fileno(), 2**16)):
                break
            said += more
        else:
            for pid in with_descendants([git.pid]):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            raise TimeoutError(f"{without_credentials(source)} gave no answer for {SILENCE:g}s.")
    if git.returncode:
        complaint = PROGRESS.sub("", said.decode(errors="replace"))
        raise OSError(f"git failed: {_one_line(complaint.encode())}")


def _one_line(said: bytes) -> str:
    return " ".join(without_credentials(said.decode(errors="replace")).split())
