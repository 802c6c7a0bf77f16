"""Checkpoints: commits in the mirror that hold a job's unfinished work.

A checkpoint's tree is the work as it lay. Its first parent is the worker's last commit and its
second the job's previous checkpoint, so no attempt can lose what an earlier one saved.
"""

from dataclasses import dataclass

from executor.model.errors import AttemptError, ErrorKind
from executor.workspace.commits import EXECUTOR, Committer
from executor.workspace.mirror import Mirror
from executor.workspace.snapshot import Snapshot


def work_name(job_id: int, submitted_at: float) -> str:
    """A mirror can outlive a queue, and the next queue counts from 1 again."""
    return f"{job_id}-{int(submitted_at)}"


@dataclass(frozen=True)
class Checkpoint:
    commit: str
    head: str  # The worker's last commit, where the next worker's HEAD starts.


@dataclass(frozen=True)
class Checkpoints:
    """Those of one job."""

    mirror: Mirror
    work: str

    @property
    def ref(self) -> str:
        return f"refs/executor/checkpoints/{self.work}"

    def save(self, snapshot: Snapshot, previous: str | None) -> Checkpoint:
        parents = [snapshot.head, previous] if previous else [snapshot.head]
        message = f"Checkpoint of job {self.work}\n"
        commit = Committer(self.mirror, EXECUTOR).commit(snapshot.tree, parents, message)
        self.mirror.set_own_ref(self.ref, commit)
        return Checkpoint(commit, snapshot.head)

    def latest(self, recorded: str | None) -> Checkpoint | None:
        """The job's newest checkpoint on this host, proven to build on the one in the queue."""
        commit = self.mirror.resolve(self.ref)
        if not recorded or not self.mirror.has(recorded):
            # What the queue recorded was saved on another host, after anything that is here.
            return self._at(commit) if commit and not recorded else None
        if commit and not self.mirror.descends(commit, recorded):
            raise AttemptError(
                ErrorKind.BROKEN_LINEAGE,
                f"{self.ref} is at {commit}, which does not descend from the recorded {recorded}.",
            )
        return self._at(commit or recorded)

    def keep_tested(self, commit: str) -> None:
        self.mirror.set_own_ref(f"refs/executor/tested/{self.work}", commit)

    def _at(self, commit: str) -> Checkpoint:
        return Checkpoint(commit, self.mirror.git("rev-parse", f"{commit}^1").text)
