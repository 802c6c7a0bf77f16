"""The worktree through an attempt: prepared, worked in, and checkpointed however that ends."""

from dataclasses import dataclass

from executor.attempt.attempt import Attempt
from executor.attempt.programs import run_shell, secrets_for
from executor.attempt.secrets import read_secrets
from executor.config.settings import SecretPhase
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import CleanupVerdict, Phase
from executor.model.job import JobType
from executor.phases.database import provide
from executor.phases.patch import attach_patch
from executor.phases.publish import published_head
from executor.phases.repository import Repository
from executor.phases.share_checkpoint import sharing_commits
from executor.phases.worker.agent import AgentWorker
from executor.phases.worker.launch import ArgvWorker, run_worker
from executor.phases.worker.preamble import Origin, Start, compose_prompt
from executor.phases.worker.task import describe_task, instructions
from executor.workspace import lfs
from executor.workspace.checkpoints import Checkpoint
from executor.workspace.worktree.pool import LockedWorktree, Owner, Pool
from executor.workspace.worktree.snapshot import Snapshot
from executor.workspace.worktree.tree import Worktree
from executor.workspace.worktree.unfinished_work import SET_ASIDE

CHECKPOINT_ALLOWANCE = 300.0
# An `argv` worker of these may read its prompt as data, so it gets just what the user wrote.
VERBATIM_PROMPTS = (JobType.COMMAND, JobType.IMPLEMENT, JobType.RESUME)
MENDABLE = (ErrorKind.SETUP_FAILED, ErrorKind.DIRTY_WORKTREE)


@dataclass(frozen=True)
class Checkout:
    attempt: Attempt
    repo: Repository
    locked: LockedWorktree
    start: Start
    head: str  # Where the worker's HEAD starts.
    aside: dict[str, str]  # Refs to earlier work that is not on the branch.

    @property
    def worktree(self) -> Worktree:
        return self.locked.worktree

    def reset_to(self, commit: str, head: str) -> None:
        repo, branch = self.repo, self.attempt.job.branch
        self.attempt.confinement.forget_checks_home()
        lfs.download(repo.mirror, commit, repo.base_head)
        self.worktree.check_out(commit, repo.policy)
        self.worktree.hand_over(head, branch, repo.remote.refs | self.aside, repo.author)
        repo.submodules.populate(self.worktree, repo.base_head, repo.policy.keep)

    def set_up(self) -> None:
        on_base = self.worktree.commit == self.repo.base_head
        for script in self.repo.policy.setup:
            self.attempt.enter(Phase.SETUP)
            env = secrets_for(self.attempt, SecretPhase.SETUP, on_base=on_base)
            if not (ended := run_shell(self.attempt, "setup", script, env=env)).ok:
                message = f"The setup command `{script}` {ended}.{self._withheld(env)}"
                raise AttemptError(
                    ErrorKind.SETUP_FAILED, f"{message}\n{ended.output_tail}".strip()
                )
        if self.repo.policy.setup:
            self.remove_env_files()

    def warm_up(self) -> None:
        policy = self.repo.policy
        if policy.setup and policy.keep and not self.worktree.keep.is_warm(policy):
            _set_up_base(self)

    def set_up_work(self, commit: str) -> None:
        """Setup that the work itself has broken is for the worker to mend."""
        self.warm_up()
        self.reset_to(commit, self.head)
        try:
            self.set_up()
            _prove_clean(self, self.head, after_setup=bool(self.repo.policy.setup))
        except AttemptError as error:
            if error.kind not in MENDABLE or not self.attempt.job.type.publishes:
                raise
            self.attempt.log.note(f"going on without setup: {error.message.splitlines()[0]}")
            self.reset_to(commit, self.head)
            _prove_clean(self, self.head, after_setup=False)

    def _withheld(self, given: dict[str, str]) -> str:
        names = secrets_for(self.attempt, SecretPhase.SETUP, on_base=True).keys() - given.keys()
        return bool(names) * (
            f" Only setup on the base is given {some_of(sorted(names))}: `keep` what it fetches, "
            'or add "checks" to the secret\'s phases.'
        )

    def remove_env_files(self) -> None:
        if removed := self.worktree.remove_env_files():
            self.attempt.log.note(f"removed untracked {some_of(removed)}")

    def work(self, **material: object) -> None:
        """`material` is what the job type's prompt template needs beyond the job."""
        attempt, job = self.attempt, self.attempt.job
        is_verbatim = not job.agent and job.type in VERBATIM_PROMPTS
        task = job.prompt if is_verbatim else describe_task(attempt, self.repo, material)
        prompt = compose_prompt(attempt.claim, self.start, task)
        worker = (
            ArgvWorker(attempt, job.argv)
            if job.argv
            else AgentWorker(attempt, prompt, instructions(self.repo))
        )
        self.locked.begin_work(self.head)
        attempt.save_work = self.save
        with sharing_commits(attempt, self.repo, self.locked):
            run_worker(attempt, self.repo.worker_deadline, prompt, worker)

    def save(self, snapshot: Snapshot | None = None) -> Snapshot:
        """Checkpoint the work. Whatever happens to the tree afterwards is not the worker's."""
        attempt = self.attempt
        attempt.enter(Phase.CHECKPOINT)
        with attempt.scope.shielded(CHECKPOINT_ALLOWANCE):
            snapshot = snapshot or self.locked.snapshot()
            attempt.evidence.checkpoint = self.locked.save(snapshot).commit
        if snapshot.left_out:
            attempt.log.note(f"not saved, as git refuses their names: {some_of(snapshot.left_out)}")
        attempt.evidence.end_head = snapshot.head
        attempt.save_work = None
        attempt.own([])
        return snapshot


def find_checkpoint(attempt: Attempt, repo: Repository) -> Checkpoint | None:
    """The work to continue from, if this host has it."""
    for locked in Pool(repo.mirror).abandoned(repo.checkpoints.work):
        rescue(locked, reusable=False)
    saved = attempt.claim.saved
    evidence = saved.outcome.evidence if saved and saved.outcome else None
    recorded = evidence.checkpoint if evidence else None
    if not (published := published_head(attempt, repo)):
        return repo.checkpoints.latest(recorded)
    # Work that was published is continued from the remote, where others may have added to it.
    # Only an attempt that went on from there, and never reported, can have left anything newer.
    latest, mirror = repo.checkpoints.latest(None), repo.mirror
    if not latest or latest.commit == recorded or not mirror.has(published):
        return None
    return latest if mirror.descends(latest.head, published) else None


def rescue(locked: LockedWorktree, *, reusable: bool) -> str | None:
    """Checkpoint what a dead attempt left in its worktree, and let the worktree go."""
    try:
        if locked.owner.unsaved_since:
            locked.save(locked.snapshot())
        return locked.owner.checkpoint
    finally:
        locked.release(reusable=reusable)


def prepare(attempt: Attempt, repo: Repository, fresh: str, saved: Checkpoint | None) -> Checkout:
    """Lock a worktree, bring it to the checkpoint or else to `fresh`, and prove it clean."""
    checkout = occupy(attempt, repo, fresh, saved)
    commit = saved.commit if saved else fresh
    attempt.evidence.start_head = checkout.head
    if commit == repo.base_head:
        _set_up_base(checkout)
    else:
        checkout.set_up_work(commit)
    return checkout


def occupy(attempt: Attempt, repo: Repository, fresh: str, saved: Checkpoint | None) -> Checkout:
    """Lock a worktree, and leave its files as they are."""
    # A secret that only the checks need should be missed before the work, not after it.
    read_secrets(attempt.secrets, attempt.settings.repo(attempt.job.repo or "").secrets)
    provide.provide(attempt, repo.settings.database)
    checkpoint, head = (saved.commit, saved.head) if saved else (None, fresh)
    locked = Pool(repo.mirror).acquire(
        Owner(attempt=str(attempt.claim.lease), work=repo.checkpoints.work, checkpoint=checkpoint),
        sandboxed=attempt.confinement.active,
    )
    attempt.locks.callback(
        lambda: locked.release(
            reusable=attempt.evidence.cleanup.verdict is CleanupVerdict.CONFIRMED
        )
    )
    attempt.resources.callback(attach_patch, attempt, repo.mirror)
    attempt.confinement.borrowed = lambda: repo.mirror.shared_paths
    attempt.confinement.cache = repo.mirror.root / "cache"
    aside = {SET_ASIDE + name: id for name, id in saved.aside.items()} if saved else {}
    start = Start(_origin(attempt, repo, fresh, saved), list(aside))
    attempt.cwd = locked.worktree.tree
    return Checkout(attempt, repo, locked, start, head, aside)


def _set_up_base(checkout: Checkout) -> None:
    """Only what setup makes of the base is kept warm: any other commit holds a worker's code."""
    base_head, policy = checkout.repo.base_head, checkout.repo.policy
    checkout.reset_to(base_head, base_head)
    checkout.set_up()
    _prove_clean(checkout, base_head, after_setup=bool(policy.setup))
    if policy.setup and policy.keep:
        checkout.worktree.keep.save(checkout.worktree.strays())


def _origin(attempt: Attempt, repo: Repository, fresh: str, saved: Checkpoint | None) -> Origin:
    if saved:
        return Origin.CHECKPOINT
    if attempt.claim.saved and not published_head(attempt, repo):
        return Origin.CHECKPOINT_ELSEWHERE
    return Origin.PUSHED if attempt.job.type.publishes and fresh != repo.base_head else Origin.FRESH


def _prove_clean(checkout: Checkout, head: str, *, after_setup: bool) -> None:
    worktree = checkout.worktree
    dirty = worktree.modified()
    # Without setup, nothing has run since every stray file was removed.
    if after_setup:
        dirty += worktree.untracked()
        dirty += ["HEAD"] * (worktree.worker_ref() != head)
    if dirty:
        advice = " Setup may only make files that git ignores, or that `keep` names."
        message = f"Before launch, these differ from {worktree.commit}: {some_of(dirty)}."
        raise AttemptError(ErrorKind.DIRTY_WORKTREE, message + advice * after_setup)
