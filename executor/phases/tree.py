"""A tree is a locked worktree on its way through an attempt: reset, set up, worked in and saved."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from executor.attempt.attempt import Attempt, Resource
from executor.attempt.programs import keep_artifacts, run_shell
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import CleanupVerdict, LeftOut, Phase
from executor.model.outcome import Outcome
from executor.phases.database.provide import Database
from executor.phases.interim import checkpointing
from executor.phases.patch import attach_patch
from executor.phases.repository import Branch
from executor.phases.setup_memory import SetupMemory
from executor.phases.share_checkpoint import sharing_commits
from executor.phases.withheld import explain_services, explain_setup, explain_withheld
from executor.phases.worker.agent import AgentWorker
from executor.phases.worker.launch import ArgvWorker, run_worker
from executor.phases.worker.preamble import Preamble, compose_prompt
from executor.phases.worker.task import describe_task, instructions
from executor.process import files
from executor.process.clock import NEVER
from executor.process.file_watch import FileWatch
from executor.project.kinds import outdated_by
from executor.sandbox.overlay import PackageCache
from executor.sandbox.plan import Code, Place, Role
from executor.sandbox.view import SETTINGS_COPIES
from executor.workspace import lfs
from executor.workspace.git import lacks_room
from executor.workspace.gitmodules import GITLINK
from executor.workspace.worktree.pool import LockedWorktree, Pool
from executor.workspace.worktree.snapshot import Snapshot
from executor.workspace.worktree.tree import Worktree

# Seconds for which it may go on after the attempt was told to stop.
CHECKPOINT_ALLOWANCE = 300.0
LINK = "120000"  # The mode of a symbolic link.
MENDABLE = (ErrorKind.SETUP_FAILED, ErrorKind.DIRTY_WORKTREE)


@dataclass(frozen=True, kw_only=True)
class Tree(Resource):
    """Holds a locked worktree. Work in it is checkpointed however the attempt ends."""

    branch: Branch
    pool: Pool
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

    def reset_to(self, commit: str, head: str, *, afresh: bool = False) -> None:
        """Makes the files those of `commit`, with HEAD at `head`.

        Nothing else that earlier programs wrote is left for the next to find either. With
        `afresh`, nor is any kept path.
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
        is_outdated = (lambda _: True) if afresh else self._outdated_by(commit)
        self.worktree.check_out(commit, branch.policy, is_outdated)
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

    def _run_setup(self, until: float = NEVER) -> FileWatch | None:
        """Runs setup, and once more from nothing if it took an old build for an up-to-date one."""
        worktree, run = self.worktree, partial(self._run_setup_commands, until)
        seen = self._memory.watch(run)
        if (missed := self._memory.overlooked(seen)) and self._began_with_kept_paths():
            self.attempt.log.note(f"setup overlooked {some_of(missed)}, so it starts afresh")
            self.reset_to(worktree.commit, worktree.handed_over_at, afresh=True)
            seen = self._memory.watch(run)
        self.remove_env_files()
        return seen

    def _began_with_kept_paths(self) -> bool:
        is_outdated = self._outdated_by(self.worktree.commit)
        return bool(self.worktree.keep.select(lambda name: not (is_outdated and is_outdated(name))))

    def _run_setup_commands(self, until: float) -> None:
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
        stayed_inside = self._memory.note(self._run_setup())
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
            for neighbour in self.pool.neighbours(worktree):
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
        """Makes the test for a kept path that may hold what this commit has done away with."""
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
        rebuilding = deleted or self._memory.feeds_builds_unseen(changes)
        return outdated_by(list(changes), inputs, rebuilding=rebuilding)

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
