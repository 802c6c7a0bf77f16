"""A checkpoint is a commit in the mirror that holds a job's unfinished work.

Its tree is the work as it lay. Its first parent is the worker's last commit and its second the
job's previous checkpoint, so no attempt can lose what an earlier one saved. Any further parents are
commits that were set aside, and its message names them.
"""

from dataclasses import dataclass

from executor.model.errors import AttemptError, ErrorKind
from executor.workspace.commits import EXECUTOR, Committer, list_commits
from executor.workspace.mirror import CHECKPOINTS, TITLE, Mirror
from executor.workspace.worktree.snapshot import Snapshot

ASIDE_TRAILER, FORK_TRAILER = "Set-aside: ", "Leaves-base-at: "


@dataclass(frozen=True)
class Checkpoint:
    commit: str
    head: str  # The worker's last commit, where the next worker's HEAD starts.
    aside: dict[str, str]
    fork: str | None = None  # The last commit of the base that `head` built on, when it was saved.


@dataclass(frozen=True)
class Checkpoints:
    """Makes and finds the checkpoints of one job."""

    mirror: Mirror
    work: str
    sandboxed: bool = False  # Whether new ones hold a sandboxed worker's work.

    @property
    def ref(self) -> str:
        return CHECKPOINTS + self.work

    @property
    def title(self) -> str:
        return f"{TITLE}{self.work}\n"

    def save(self, snapshot: Snapshot, previous: str | None, base_head: str | None) -> Checkpoint:
        """Makes a checkpoint of a snapshot, as the job's newest."""
        commit = self.commit(snapshot, previous, base_head)
        self.mirror.set_own_ref(self.ref, commit)
        return Checkpoint(commit, snapshot.head, snapshot.aside)

    def commit(self, snapshot: Snapshot, previous: str | None, base_head: str | None) -> str:
        """Makes a checkpoint's commit, with no ref to it."""
        parents = [snapshot.head, *filter(None, [previous]), *snapshot.aside.values()]
        trailers = [f"{ASIDE_TRAILER}{name} {id}\n" for name, id in snapshot.aside.items()]
        if fork := base_head and self.mirror.merge_base(base_head, snapshot.head):
            trailers.append(f"{FORK_TRAILER}{fork}\n")
        message = f"{self.title}\n{''.join(trailers)}"
        committer = Committer(self.mirror, EXECUTOR, sandboxed=self.sandboxed)
        return committer.commit_for_job(snapshot.tree, parents, message)

    def latest(self, recorded: str | None) -> Checkpoint | None:
        """Returns the job's newest checkpoint here, which must build on the one in the queue."""
        commit = self.mirror.resolve(self.ref)
        if not recorded or not self.mirror.has(recorded):
            # What was recorded may lie on another host. What is here is better than nothing.
            return self.at(commit) if commit else None
        if commit and not self.mirror.descends(commit, recorded):
            raise AttemptError(
                ErrorKind.BROKEN_LINEAGE,
                f"{self.ref} is at {commit}, which does not descend from the recorded {recorded}.",
            )
        return self.at(commit or recorded)

    def keep_tested(self, commit: str) -> None:
        """Keeps the commit that is about to be verified from being pruned."""
        self.mirror.set_own_ref(f"refs/executor/tested/{self.work}", commit)

    @property
    def pushed_ref(self) -> str:
        """Names the ref to the job's last commit that a later attempt found on the remote."""
        return f"refs/executor/pushed/{self.work}"

    def at(self, commit: str) -> Checkpoint:
        """Reads a checkpoint from its commit."""
        [found] = list_commits(self.mirror, "-1", commit)
        lines = found.message.split("\n")
        aside = dict(line.split(" ")[1:] for line in lines if line.startswith(ASIDE_TRAILER))
        forks = (line.split(" ")[1] for line in lines if line.startswith(FORK_TRAILER))
        return Checkpoint(commit, found.parents[0], aside, next(forks, None))

    def inherited(self, checkpoint: Checkpoint) -> Checkpoint | None:
        """Walks back past this job's own checkpoints, to another job's that it began with."""
        commit = checkpoint.commit
        while (found := list_commits(self.mirror, "-1", commit)[0]).message.startswith(self.title):
            if len(found.parents) < 2:
                return None
            commit = found.parents[1]
        return self.at(commit) if found.message.startswith(TITLE) else None
