"""This module takes a worktree through an attempt: it is locked, set up, worked in and saved."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from executor.attempt.attempt import Attempt, Resource
from executor.attempt.programs import keep_artifacts, run_shell
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import CleanupVerdict, LeftOut, Omission, Phase
from executor.model.job_type import Start
from executor.model.outcome import Outcome
from executor.model.records import replace
from executor.phases.database.provide import Database
from executor.phases.interim import checkpointing
from executor.phases.other_repos import lay_out_other_repos
from executor.phases.patch import attach_patch
from executor.phases.repository import Branch, require_expected_head
from executor.phases.setup_memory import SetupMemory
from executor.phases.share_checkpoint import sharing_commits
from executor.phases.trust import sandbox_if_untrusted, trusted_base
from executor.phases.withheld import explain_services, explain_setup, explain_withheld
from executor.phases.worker.agent import AgentWorker
from executor.phases.worker.launch import ArgvWorker, run_worker
from executor.phases.worker.preamble import EARLIER_TRY, Origin, Preamble, compose_prompt
from executor.phases.worker.task import describe_task, instructions
from executor.process import files
from executor.process.clock import NEVER
from executor.project.kinds import outdated_by
from executor.sandbox.overlay import PackageCache
from executor.sandbox.plan import Code, Place, Role
from executor.sandbox.view import SETTINGS_COPIES
from executor.secrets.known import read_secrets
from executor.workspace import lfs
from executor.workspace.checkpoints import Checkpoint
from executor.workspace.git import lacks_room
from executor.workspace.gitmodules import GITLINK
from executor.workspace.remote import require_push_access
from executor.workspace.worktree.pool import LockedWorktree, Owner, Pool
from executor.workspace.worktree.snapshot import Snapshot
from executor.workspace.worktree.tree import Worktree
from executor.workspace.worktree.unfinished_work import SET_ASIDE

# Seconds for which it may go on after the attempt was told to stop.
CHECKPOINT_ALLOWANCE = 300.0
LINK = "120000"  # The mode of a symbolic link.
MENDABLE = (ErrorKind.SETUP_FAILED, ErrorKind.DIRTY_WORKTREE)


@dataclass(frozen=True, kw_only=True)
class Tree(Resource):
    """Holds a locked worktree. Work in it is checkpointed however the attempt ends."""

    branch: Branch
    locked: LockedWorktree
    database: Database
    cache: PackageCache
    preamble: Preamble
    trusted: str | None  # The one commit whose setup is trusted.
    head: str  # Where the worker's HEAD starts.
    aside: dict[str, str]  # Refs to earlier work that is not on the branch.
    lacking: list[LeftOut] = field(default_factory=list)  # Of the checkpoint that it continues.

    @property
    def attempt(self) -> Attempt:
        return self.branch.attempt

    @property
    def worktree(self) -> Worktree:
        return self.locked.worktree

    @property
    def other_repos(self) -> Path:
        """Returns the folder for `read_repos`. Kept paths may name it, so it does not move."""
        return self.worktree.tree.with_name("repos")

    @property
    def place(self) -> Place:
        """Returns the worktree as a place to run programs in."""
        branch = self.branch
        names = {
            "EXECUTOR_BRANCH": branch.job.branch or branch.base,
            "EXECUTOR_BASE_BRANCH": branch.base,
        }
        others = [self.other_repos] if branch.settings.read_repos else []
        if others:
            names["EXECUTOR_REPOS"] = str(self.other_repos)
        return Place(
            cwd=self.worktree.tree,
            variables=names | self.database.variables,
            borrowed=[branch.mirror.published, self.worktree.loan.folder, *others],
            visible=self.database.paths,
            cache=self.cache,
            services=branch.policy.services,
            may_mend_services=branch.job.traits.publishes
            and not self.worktree.holds(branch.base_head),
        )

    def work(self, **material: object) -> None:
        """Runs the job's worker. `material` holds further values for the prompt's template."""
        attempt, branch, job = self.attempt, self.branch, self.branch.job
        is_verbatim = job.traits.verbatim_prompt and not job.agent
        task = job.prompt if is_verbatim else describe_task(branch, material)
        prompt = compose_prompt(attempt.claim, self.preamble, task)
        worker = (
            ArgvWorker(attempt, job.argv)
            if job.argv
            else AgentWorker(attempt, self.worktree.tree, prompt, instructions(branch))
        )
        self.locked.begin_work(self.head)
        with checkpointing(branch, self.locked), sharing_commits(branch, self.locked):
            run_worker(attempt, self.place, branch.worker_deadline, prompt, worker)
        self.cache.discard_writes()

    def snapshot(self) -> Snapshot:
        """Reads the work into the mirror, and names whatever that leaves out."""
        snapshot = self.locked.snapshot()
        self._note_left_out(snapshot.left_out)
        return snapshot

    def save(self, snapshot: Snapshot | None = None) -> Snapshot:
        """Checkpoints the work. Whatever happens to the files afterwards is not the worker's."""
        attempt = self.attempt
        attempt.journal.enter(Phase.CHECKPOINT)
        with attempt.scope.shielded(CHECKPOINT_ALLOWANCE):
            snapshot = snapshot or self.snapshot()
            checkpoint = self.locked.save(snapshot)
        attempt.journal.saw(checkpoint=checkpoint.commit, end_head=snapshot.head)
        attempt.journal.saw_processes([])
        return snapshot

    def reset_to(self, commit: str, head: str) -> None:
        """Makes the files those of `commit`, with HEAD at `head`.

        Nothing else that earlier programs wrote is left for the next to find either.
        """
        branch = self.branch
        files.remove(self.attempt.scratch.home)
        files.remove(self.attempt.scratch.root / SETTINGS_COPIES)
        files.remove(self.attempt.scratch.services)
        keep_artifacts(self.attempt)
        self.attempt.scratch.renew_outputs()
        self.database.renew()
        self.cache.reset()
        lfs.download(branch.mirror, commit, branch.last_trusted)
        if self.worktree.is_sandboxed:
            self.worktree.loan.renew()
        self.worktree.lend([commit, head, *self.aside.values()], branch.base_head)
        self.worktree.check_out(commit, branch.policy, self._outdated_by(commit))
        refs = branch.remote.as_in_clone(branch.base) | self.aside
        default = branch.remote.default_branch
        self.worktree.hand_over(head, branch.job.branch, refs, branch.author, default)
        branch.submodules.populate(self.worktree, branch.last_trusted, branch.policy.keep)
        self._memory.restore_times()

    def set_up(self, until: float = NEVER) -> None:
        """Sets up the commit that was just checked out, and ends any command at `until`."""
        if self.branch.policy.setup and not self._passes_over_setup():
            self._run_setup(until)
            self.cache.end_setup(self._recipe)

    def _passes_over_setup(self) -> bool:
        if spared := self._memory.spares_setup() and not self._outdated_by(self.worktree.commit):
            self.attempt.log.note("setup is not repeated: nothing that it reads has changed")
        return spared

    def _run_setup(self, until: float = NEVER) -> None:
        code = Code.BASE if self.worktree.commit == self.trusted else Code.WORKER
        for script in self.branch.policy.setup:
            self.attempt.journal.enter(Phase.SETUP)
            ended = run_shell(self.attempt, self.place, Role.SETUP, script, code=code, until=until)
            if not ended.ok:
                message = f"The setup command `{script}` {ended}."
                message += explain_setup(self.branch, self.trusted, code)
                message += explain_services(self.branch)
                output = ended.output_tail
                message += explain_withheld(self.attempt, self.place, output, Role.SETUP, code)
                raise AttemptError(ErrorKind.SETUP_FAILED, f"{message}\n{output}".strip())
        self.remove_env_files()

    @property
    def _recipe(self) -> str | None:
        """Names the setup of what is checked out, if later jobs may use what it has cached."""
        commit = self.worktree.commit
        return f"{commit} {self.branch.policy.setup}" if commit == self.trusted else None

    @property
    def _memory(self) -> SetupMemory:
        return SetupMemory(self.branch, self.worktree, self.cache, self.trusted)

    def set_up_base(self) -> None:
        """Sets up the base, and proves that this left it clean."""
        if self.branch.base_head != self.trusted:
            self.warm_up()
        self._set_up_clean(self.branch.base_head)

    def warm_up(self) -> None:
        """Sets up the trusted commit first, unless the kept paths were made from it."""
        policy, keep = self.branch.policy, self.worktree.keep
        if not (self.trusted and policy.setup and policy.keep):
            return
        try:
            if not keep.is_warm(policy) or keep.made_from != self.trusted:
                self._set_up_clean(self.trusted)
        except AttemptError as error:
            # A base that goes beyond the trusted commit may have mended its setup.
            if error.kind not in MENDABLE or self.trusted == self.branch.base_head:
                raise
            self.attempt.log.note(f"going on without kept paths: {error.message.splitlines()[0]}")

    def _set_up_clean(self, commit: str) -> None:
        """Sets up a published commit. Only the trusted one fills `keep`."""
        policy, worktree = self.branch.policy, self.worktree
        if not (policy.setup and policy.keep and commit == self.trusted):
            self.reset_to(commit, commit)
            self.set_up()
            self._prove_clean(commit, after_setup=bool(policy.setup))
            return
        self._clone_kept_paths()
        self.reset_to(commit, commit)
        if self._passes_over_setup():
            self._prove_clean(commit, after_setup=False)
            return
        stayed_inside = self._memory.observe(self._run_setup)
        self._prove_clean(commit, after_setup=True)
        is_all_kept = worktree.keep.save(worktree.strays(), commit)
        self.cache.end_setup(self._recipe, again=stayed_inside and is_all_kept)
        if stayed_inside and is_all_kept:
            self._memory.settle()

    def _clone_kept_paths(self) -> None:
        """Starts a new worktree from a neighbour's kept paths, which setup then only tops up.

        Its files must be newer than those paths, so it may have none yet. It must be sandboxed, so
        that a stale path in them could never lead into the neighbour.
        """
        worktree = self.worktree
        if worktree.is_sandboxed and not worktree.tree.exists():
            for neighbour in _pool(self.branch).neighbours(worktree):
                if worktree.keep.clone(neighbour.keep, self.branch.policy):
                    self._memory.inherit(neighbour)
                    self.attempt.log.note(f"the kept paths start as those of {neighbour.root.name}")
                    return

    def set_up_work(self, commit: str) -> None:
        """Sets up a commit that holds work. If the work broke the setup, the worker may mend it."""
        self.warm_up()
        self.reset_to(commit, self.head)
        try:
            self.set_up()
            self._prove_clean(self.head, after_setup=bool(self.branch.policy.setup))
        except AttemptError as error:
            if error.kind not in MENDABLE or not self.branch.job.traits.publishes:
                raise
            self.attempt.log.note(f"going on without setup: {error.message.splitlines()[0]}")
            self.reset_to(commit, self.head)
            self._prove_clean(self.head, after_setup=False)

    def remove_env_files(self) -> None:
        """Removes untracked `.env` files, which may hold secrets or stand in for configuration."""
        if removed := self.worktree.remove_env_files():
            self.attempt.log.note(f"removed untracked {some_of(removed)}")

    def checkpoint(self) -> None:
        if not self.locked.owner.unsaved_since:
            return
        try:
            self.save()
        except (AttemptError, OSError) as error:
            # A job that publishes nothing has its result, whatever becomes of its files.
            if self.branch.job.traits.publishes or not lacks_room(error):
                raise
            self.attempt.log.note(f"no room for a checkpoint; see {self.worktree.tree}")

    def attach_patch(self, outcome: Outcome) -> None:
        attach_patch(self.branch, outcome)

    def unlock(self, outcome: Outcome) -> None:
        self.cache.close()
        is_swept = outcome.evidence.cleanup.verdict is CleanupVerdict.CONFIRMED
        is_sound = outcome.error_kind is not ErrorKind.HOST_FAULT  # The fault may lie in here.
        has_room = self.attempt.home.free_bytes() >= self.attempt.settings.min_free_disk
        self.locked.release(reusable=is_swept and is_sound and has_room)

    def _note_left_out(self, left_out: list[LeftOut]) -> None:
        self.attempt.journal.saw_paths(left_out=left_out)
        if named := [f"{each.path} ({each.why})" for each in left_out]:
            self.attempt.log.note(f"not saved as they lay: {some_of(named)}")

    def _outdated_by(self, commit: str) -> Callable[[str], bool] | None:
        """Makes the test for a kept path that may hold something which this commit has removed."""
        branch, keep = self.branch, self.worktree.keep
        if not keep.is_warm(branch.policy) or (made_from := keep.made_from) == commit:
            return None
        if made_from != branch.base_head and not branch.mirror.has(made_from):
            return lambda kept: True
        changes = branch.mirror.changes(made_from, commit)
        inputs = branch.reach(branch.policy.setup, made_from).mentioned
        # A submodule's new commit, or a link in a file's place, may take a source away too.
        deleted = any(
            not new.exists or old.mode == GITLINK or (old.exists and new.mode == LINK)
            for old, new in changes.values()
        )
        return outdated_by(list(changes), inputs, any_deleted=deleted)

    def _prove_clean(self, head: str, *, after_setup: bool) -> None:
        worktree, advice = self.worktree, ""
        dirty = worktree.modified()
        # Without setup, nothing has run since every stray file was removed.
        if after_setup:
            advice = " Setup may only make files that git ignores, or that `keep` names."
            dirty += worktree.untracked()
            if worktree.worker_ref() != head:
                dirty.append("HEAD")
        if dirty:
            message = f"Before launch, these differ from {worktree.commit}: {some_of(dirty)}."
            raise AttemptError(ErrorKind.DIRTY_WORKTREE, message + advice)


def check_out(branch: Branch, *, continuing: bool = True) -> Tree:
    """Returns a worktree that is set up and proven clean, ready for the worker.

    It holds the job's checkpoint, else what was pushed for the job to build on, else the base.
    A command that is not `resumable` finds its own checkpoint only set aside. Without
    `continuing`, any checkpoint is passed over.
    """
    job, latest = branch.job, find_checkpoint(branch) if continuing else None
    saved = branch.checkpoints.inherited(latest) if latest and job.restarts else latest
    if saved and job.traits.publishes and (dropped := branch.dropped_from_base(saved)):
        raise AttemptError(
            ErrorKind.BROKEN_LINEAGE,
            f"The saved work builds on {dropped[:12]}, which is no longer on {branch.base}. "
            "Publishing it would bring that commit back. Submit the job again, or take the work "
            "with `executor-ctl checkout`.",
        )
    if job.traits.start is Start.BASE:
        if not saved and not branch.builds_on:
            require_expected_head(job, branch.base, branch.base_head)
    elif saved:
        branch.require_built_on(saved.head)
    elif not branch.builds_on:
        message = f"{job.branch} has no checkpoint on this host and is not on the remote."
        raise AttemptError(ErrorKind.NOTHING_TO_RESUME, message)
    if job.traits.publishes and job.branch:
        require_push_access(branch.mirror, branch.base_head, job.branch)
    tree = lock_tree(branch, saved, latest if latest != saved else None)
    commit = saved.commit if saved else tree.head
    branch.attempt.journal.saw(start_head=tree.head)
    if saved:
        tree = replace(tree, lacking=_lacking(branch))
        branch.attempt.journal.saw_paths(left_out=tree.lacking)
    if commit == branch.base_head:
        tree.set_up_base()
    else:
        tree.set_up_work(commit)
    return tree


def lock_tree(
    branch: Branch, saved: Checkpoint | None, set_aside: Checkpoint | None = None
) -> Tree:
    """Locks a worktree until the attempt closes, and leaves its files as they are.

    The worker continues `saved`. `set_aside` is a later checkpoint, which it can only read.
    """
    attempt = branch.attempt
    sandbox_if_untrusted(branch, saved.commit if saved else None)
    # A secret that only the checks need should be missed before the work, not after it.
    read_secrets(attempt.secrets, branch.settings.secrets)
    owner = Owner(
        attempt=str(attempt.claim.lease),
        work=branch.checkpoints.work,
        base_head=branch.base_head,
        checkpoint=previous.commit if (previous := set_aside or saved) else None,
    )
    aside = {SET_ASIDE + name: id for name, id in saved.aside.items()} if saved else {}
    preamble = Preamble(_origin(branch, saved), list(aside))
    if set_aside:
        preamble, aside[EARLIER_TRY] = Preamble(Origin.AFRESH, list(aside)), set_aside.commit
    tree = Tree(
        branch=branch,
        database=attempt.hold(Database(attempt)),
        cache=PackageCache(branch.mirror.root, attempt.scratch.root),
        preamble=preamble,
        trusted=trusted_base(branch),
        head=saved.head if saved else branch.builds_on or branch.base_head,
        aside=aside,
        locked=_pool(branch).acquire(owner, sandboxed=attempt.sandboxed),
    )
    attempt.hold(tree)
    lay_out_other_repos(attempt, tree.other_repos)
    return tree


def _pool(branch: Branch) -> Pool:
    return Pool(branch.mirror, own_network=branch.attempt.settings.isolates_networks)


def find_checkpoint(branch: Branch) -> Checkpoint | None:
    """Finds the work to continue from, if this host has it."""
    mirror, checkpoints, saved = branch.mirror, branch.checkpoints, branch.attempt.claim.saved
    for locked in _pool(branch).abandoned(checkpoints.work):
        locked.rescue(reusable=False)
    recorded = saved.outcome.evidence.checkpoint if saved and saved.outcome else None
    if not (published := branch.published_head):
        return checkpoints.latest(recorded)
    # Work that was published is continued from the remote, where others may have added to it.
    # Only an attempt that went on from there, and never reported, can have left anything newer.
    latest = checkpoints.latest(None)
    if not latest or latest.commit == recorded or not mirror.has(published):
        return None
    return latest if mirror.descends(latest.head, published) else None


def _lacking(branch: Branch) -> list[LeftOut]:
    """Lists what the checkpoint was saved without, less what its worker has been told to mend."""
    saved = branch.attempt.claim.saved
    if not (saved and saved.outcome):
        return []
    was_told = saved.outcome.error_kind is ErrorKind.UNSTORABLE
    settled = {Omission.ATTRIBUTES, Omission.REFUSED_NAME} if was_told else {Omission.ATTRIBUTES}
    return [each for each in saved.outcome.evidence.left_out if each.why not in settled]


def _origin(branch: Branch, saved: Checkpoint | None) -> Origin:
    if saved:
        return Origin.CHECKPOINT
    if not branch.job.traits.can_be_resumed and branch.job.traits.publishes:
        return Origin.FRESH  # A conflict's worker is told of its merge by its task.
    if branch.attempt.claim.saved and not branch.published_head and not branch.job.restarts:
        return Origin.CHECKPOINT_ELSEWHERE
    return Origin.FRESH if branch.builds_on in (None, branch.base_head) else Origin.PUSHED
