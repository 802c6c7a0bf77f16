"""A worktree is a reusable checkout, which the executor sees through a git directory of its own.

The worker's `.git` is rebuilt for every use and never believed, so its configuration, hooks, index
flags and replace refs neither run nor hide anything.
"""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from executor.config.policy import Policy
from executor.model.records import replace
from executor.process import files
from executor.sandbox.bwrap import Sandbox
from executor.workspace.commits import Author
from executor.workspace.features import ATTRIBUTES
from executor.workspace.git import Git, GitError, bare_environment, without_credentials
from executor.workspace.gitmodules import GITLINK
from executor.workspace.merging import Merge
from executor.workspace.mirror import Entry, Mirror, folder_name, index_info
from executor.workspace.remote import BRANCHES
from executor.workspace.worktree import gitdir
from executor.workspace.worktree.folders import Folders
from executor.workspace.worktree.keep import Keep
from executor.workspace.worktree.loan import Loan

# Templates, such as `.env.example`, hold no secrets and are work like any other file.
ENV_FILE = re.compile(
    r"(^|/)\.env(\.[^/]*)?(?<!\.example)(?<!\.sample)(?<!\.template)(?<!\.dist)\Z"
)
CHECKOUT = {"checkout.workers": "0", "core.hooksPath": os.devnull, "core.logAllRefUpdates": "false"}
READ_TIMEOUT = 10.0  # A worker can leave a named pipe where git expects a file.


class Staged(NamedTuple):
    """Holds what the worker's index says of one path."""

    entry: Entry
    is_sparse: bool  # A sparse checkout has left it off the disk.


class _HandedOver(NamedTuple):
    """Holds the refs that a worker's `.git` began with, and the files that they lay in."""

    head: str
    refs: Mapping[str, str]
    files: dict[str, bytes] | None


class Worktree:
    def __init__(
        self,
        root: Path,
        mirror: Mirror,
        sandbox: Callable[[Path], Sandbox] | None,  # Given the git directory to be written.
        loan: Loan,
        tree: Path | None = None,
        is_in_use: bool = False,
    ) -> None:
        self.root = root
        self.mirror = mirror
        self.loan = loan
        self.tree = tree or root / "tree"
        # A character takes four bytes at most, so no shorter name lies too deep.
        self._short_name = (files.LONGEST_FOLDER_PATH - len(bytes(self.tree))) // 4
        self.own_git = root / "git"
        # While a worker runs, nothing in its tree is changed, and a copy stands in for its `.git`.
        self.is_in_use = is_in_use
        self.worker_git = self.own_git / "shadow" if is_in_use else self.tree / ".git"
        self.index = self.own_git / "index"
        self.folders = Folders(self.tree, self.own_git)
        self.keep = Keep(self.tree, root, mirror.scope)
        # Names the commit that the index holds. Absent while the two may disagree.
        self._marker = self.own_git / "CHECKED_OUT"
        # Present while the commit is a merge that a worker has been put inside.
        self._merging = self.own_git / "MERGING"
        self._given_branches = self.own_git / "GIVEN_BRANCHES"
        self._handed_over: _HandedOver | None = None
        self._modules = root / "modules"  # For each filled submodule, a root like this one.
        self._sandbox = sandbox
        self.git = Git(
            mirror.scope,
            root,
            {**bare_environment(), **mirror.marks},
            sandbox=partial(sandbox, self.own_git) if sandbox else None,
            on_trouble=mirror.suspect,
        ).using(GIT_DIR=self.own_git, GIT_WORK_TREE=self.tree)

    def in_use(self, until: float) -> "Worktree":
        """Returns a view for reading the work beside its worker. Its git stops at `until`."""
        view = Worktree(self.root, self.mirror, self._sandbox, self.loan, self.tree, is_in_use=True)
        view.git = replace(view.git, until=until, on_trouble=None)
        return view

    @property
    def is_sandboxed(self) -> bool:
        return self._sandbox is not None

    @property
    def source(self) -> gitdir.Source:
        """Says where the worktree gets its objects.

        A sandboxed one has a loan, unless it is as version 0.1.0 left it, with work to be rescued.
        """
        mirror, has_loan = self.mirror, self.loan.folder.exists()
        own = self.loan.objects if has_loan else mirror.path / "objects"
        objects = [folder for folder in (mirror.fetched / "objects", own) if folder.exists()]
        repository = mirror.fetched if has_loan else mirror.path
        return gitdir.Source(repository, objects, mirror.path / "shallow")

    def lend(self, commits: Collection[str], base: str, published: Collection[str] = ()) -> None:
        """Lets a sandboxed worktree read these commits, and the large files of its base."""
        if self.is_sandboxed:
            self.loan.add(self.mirror, commits, published or [base])
            self.loan.add_large_files(self.mirror, {*commits, base})

    @property
    def commit(self) -> str:
        """Returns the commit that was last checked out."""
        return self._marker.read_text()

    @property
    def handed_over_at(self) -> str:
        """Returns the commit at which the worker's HEAD began."""
        return (self.own_git / "HANDED_OVER").read_text()

    @property
    def holds_anything(self) -> bool:
        """Says whether the executor's git directory still tells what was checked out."""
        parts = (self._marker, self.index, self.own_git / "HEAD", self.own_git / "config")
        return all(part.exists() and part.stat().st_size for part in parts)

    def holds(self, commit: str) -> bool:
        """Says whether this commit is checked out. One that was only locked may hold none."""
        return self._marker.exists() and self.commit == commit

    @property
    def modules(self) -> dict[str, "Worktree"]:
        """Returns the submodules that were filled and are still there, by path."""
        found = {}
        for record in self._modules.glob("*/module"):
            path, url = map(os.fsdecode, msgspec.msgpack.decode(record.read_bytes()))
            mirror = self.mirror.of_submodule(url)
            module = Worktree(record.parent, mirror, self._sandbox, self.loan, self.tree / path)
            if module._marker.exists() and self.has_folder(path) and os.listdir(module.tree):
                found[path] = module.in_use(self.git.until) if self.is_in_use else module
        return found

    def add_module(self, path: str, mirror: Mirror) -> "Worktree":
        root = self._modules / folder_name(path)
        root.mkdir(parents=True)
        record = [os.fsencode(path), os.fsencode(without_credentials(mirror.url))]
        files.write_durably(root / "module", msgspec.msgpack.encode(record))
        return Worktree(root, mirror, self._sandbox, self.loan, self.tree / path)

    def has_folder(self, name: str) -> bool:
        """Says whether a folder lies inside the tree, and is reached through no link."""
        path = Path(name)
        steps = (self.tree / step for step in (*reversed(path.parents), path))
        return ".." not in path.parts and all(map(files.is_folder, steps))

    def is_too_deep(self, name: str) -> bool:
        """Says whether a file lies so deep that it or its neighbours may have no absolute path."""
        if len(name) < self._short_name:
            return False
        folder = f"{self.tree}/{name}".rpartition("/")[0]
        return len(os.fsencode(folder)) > files.LONGEST_FOLDER_PATH

    def check_out(
        self, commit: str, policy: Policy, is_outdated: Callable[[str], bool] | None
    ) -> None:
        """Makes the tree exactly the commit, plus the kept paths that are not outdated.

        Nothing ever refreshes the index, so git rewrites every file that has been touched since it
        last wrote it, even one that would hash the same. Submodules are left empty.
        """
        if not self._can_update_to(commit):
            gitdir.create(self.own_git, self.source, commit)
        self._marker.unlink(missing_ok=True)
        self._merging.unlink(missing_ok=True)
        self.reclaim()
        files.remove(self.worker_git)
        files.remove(self._modules)
        self.keep.follow(policy)
        outdated = self.keep.select(is_outdated) if is_outdated else ()
        intact = self.keep.remove_all_else(self.strays(), outdated)
        self._write_files(commit, policy.keep)
        self.keep.restore(outdated, intact)
        self._marker.write_text(commit)

    def fill(self, commit: str, keep: list[str]) -> None:
        """Checks out a submodule, in the folder that its parent has just cleared."""
        gitdir.create(self.own_git, self.source, commit)
        self._write_files(commit, keep)
        self._marker.write_text(commit)

    def read_afresh(self, commit: str) -> None:
        """Rebuilds the executor's git directory, for a tree that began as `commit`."""
        patterns = os.fsdecode(files.read_if_any(self.own_git / "info/exclude")).split("\n")
        gitdir.create(self.own_git, self.source, commit)
        gitdir.exclude(self.own_git, patterns)
        self.reclaim()
        self.git("read-tree", commit)
        os.utime(self.index, (1, 1))  # Any file may have been written since the checkout.
        self._marker.write_text(commit)

    def _write_files(self, commit: str, keep: list[str]) -> None:
        gitdir.exclude(self.own_git, keep)
        # The home may have moved, or the host gained git-lfs.
        gitdir.borrow(self.own_git, self.source, commit)
        # Unlike `read-tree`, this looks at the files in several threads.
        self.git("checkout", "-q", "--force", "--detach", commit, "--", config=CHECKOUT)
        files.remove(self.own_git / "lfs")

    def hand_over(
        self,
        head: str,
        branch: str | None,
        refs: Mapping[str, str],
        author: Author,
        default_branch: str | None = None,
    ) -> None:
        """Gives the tree a fresh `.git` at `head`. What differs from it shows as uncommitted."""
        gitdir.create(self.worker_git, self.source, head)
        gitdir.furnish(self.worker_git, head, branch, refs, author)
        shutil.copyfile(self.own_git / "info/exclude", self.worker_git / "info/exclude")
        shutil.copy2(self.index, self.worker_git / "index")
        (self.own_git / "HANDED_OVER").write_text(head)
        branches = (f"{ref} {id}\n" for ref, id in refs.items() if ref.startswith(BRANCHES))
        self._given_branches.write_bytes(os.fsencode("".join(branches)))
        if default_branch:
            gitdir.name_default_branch(self.worker_git, default_branch)
        given = {**refs, BRANCHES + branch: head} if branch else refs
        self._handed_over = _HandedOver(head, given, gitdir.ref_files(self.worker_git))
        if head != self.commit:
            git = self.git.using(GIT_DIR=self.worker_git)
            git("read-tree", "--reset", head)
            if entries := self._only_staged(head):
                git("update-index", "-z", "--index-info", stdin=index_info(entries))

    def set_times(self, times: Mapping[bytes, int]) -> None:
        """Gives tracked files these mtimes, once the tree has been handed over.

        Only the worker's index is told. Ours goes on comparing these files by their content.
        """
        paths = {bytes(self.tree) + b"/" + name: then for name, then in times.items()}
        if moved := [path for path, then in paths.items() if os.lstat(path).st_mtime_ns != then]:
            for path in moved:
                os.utime(path, ns=(paths[path], paths[path]), follow_symlinks=False)
            self.git.using(GIT_DIR=self.worker_git)("update-index", "-q", "--refresh")

    def _only_staged(self, head: str) -> dict[str, Entry]:
        """Returns the changes since `head` that would be lost if they were not staged.

        Those are files that were added by force, or whose conversion alone has changed.
        """
        ignored = set(self.git("ls-files", "-z", "-c", "-i", "--exclude-standard").fields)
        return {
            path: new
            for path, (old, new) in self.mirror.changes(head, self.commit).items()
            if new.exists and (path in ignored or self.is_verbatim(path, *old))
        }

    def enter(self, merge: Merge) -> None:
        """Makes the worker's `.git` look as if git had stopped in this merge, whose tree is out."""
        self._merging.touch()
        if self.is_sandboxed:  # Git may have made a common ancestor's files for this merge alone.
            blobs = [stage.split()[1] for stage in merge.stages if not stage.startswith(GITLINK)]
            self.loan.add(self.mirror, [merge.theirs, *blobs], [self.commit])
        git = self.git.using(GIT_DIR=self.worker_git)
        shutil.copy2(self.index, self.worker_git / "index")
        merged = [f"0 {'0' * len(merge.tree)}\t{path}" for path in merge.conflicts]
        entries = "".join(f"{entry}\0" for entry in [*merged, *merge.stages])
        git("update-index", "-z", "--index-info", stdin=os.fsencode(entries))
        name = "CHERRY_PICK_HEAD" if merge.is_pick else "MERGE_HEAD"
        (self.worker_git / name).write_text(f"{merge.theirs}\n")

    @property
    def is_merging(self) -> bool:
        return self._merging.exists()

    def unmerged(self) -> set[str]:
        """Lists the paths that the worker's index has as unmerged."""
        entries = (self._ask_worker_git("ls-files", "-z", "-u") or "").split("\0")[:-1]
        return {entry.partition("\t")[2] for entry in entries}

    def staged(self) -> dict[str, Staged] | None:
        """Returns the entries of the worker's index, by path.

        Returns None where the worker has not touched its index, or has wrecked it.
        """
        try:
            theirs, ours = (self.worker_git / "index").lstat(), self.index.lstat()
        except OSError:
            return None
        if (theirs.st_mtime_ns, theirs.st_size) == (ours.st_mtime_ns, ours.st_size):
            return None
        if (listing := self._ask_worker_git("ls-files", "-z", "-t", "-s")) is None:
            return None
        rows = (row.split("\t", 1) for row in listing.split("\0")[:-1])
        return {path: Staged(Entry(*row.split()[1:3]), row[0] == "S") for row, path in rows}

    def unstaged(self, paths: Iterable[str]) -> set[str]:
        """Selects the files that were written since the checkout, and since they were staged."""
        checked_out = self.index.stat().st_mtime_ns
        written = {path for path in paths if (self.tree / path).stat().st_mtime_ns > checked_out}
        ask = ("diff-files", "-z", "--name-only", "--ignore-submodules")
        return written and written.intersection((self._ask_worker_git(*ask) or "").split("\0"))

    @property
    def keep_patterns(self) -> list[str]:
        """Returns the `keep` patterns that the tree was checked out with."""
        return os.fsdecode((self.own_git / "info/exclude").read_bytes()).split("\n")

    def worker_ref(self) -> str | None:
        """Reads the worker's HEAD, or returns None where its `.git` no longer says."""
        if untouched := self._untouched():
            return untouched.head
        return self._ask_worker_git("rev-parse", "-q", "--verify", "HEAD") or None

    def worker_refs(self, *patterns: str) -> dict[str, str]:
        """Reads refs of the worker's, but for the published branches that it left as they were."""
        if untouched := self._untouched():
            refs = sorted(each for each in untouched.refs.items() if each[0].startswith(patterns))
            listing: str | None = "\n".join(map(" ".join, refs))
        else:
            layout = "--format=%(refname) %(objectname)"
            listing = self._ask_worker_git("for-each-ref", layout, *patterns)
        given = self._given_branches.read_bytes() if self._given_branches.exists() else b""
        unmoved = {"", *os.fsdecode(given).split("\n")}
        return dict(line.split(" ") for line in (listing or "").split("\n") if line not in unmoved)

    def _untouched(self) -> _HandedOver | None:
        """Returns the refs as they were handed over, if their files are still the very same.

        Most workers and checks move no ref, and asking their git may need a sandbox.
        """
        given = self._handed_over
        if not (given and given.files and files.is_folder(self.tree)):
            return None
        return given if gitdir.ref_files(self.worker_git, like=given.files) == given.files else None

    def reclaim(self) -> None:
        """Makes the tree a folder that we can enter, whatever a job has done to it."""
        if self.is_in_use:
            return
        if not files.is_folder(self.tree):
            files.remove(self.tree)
            self.tree.mkdir()
        files.open_up(self.tree, self.tree.lstat())

    def modified(self) -> list[str]:
        """Lists the tracked paths that differ from the commit that was checked out."""
        return self._modified_here() + self._in_modules(Worktree.modified)

    def _modified_here(self) -> list[str]:
        # This looks at the files in several threads, and lists all that may have been touched.
        touched = self.git("diff-files", "--name-only", "--ignore-submodules=dirty")
        if not (touched.data or touched.errors):
            return []
        suspects = set(self.git("ls-files", "-z", "-m").fields)
        # With edits restored into it, a submodule's HEAD is rightly behind its gitlink.
        suspects -= {path for path, module in self.modules.items() if module._is_as_handed_over()}
        if not suspects:
            return []
        rows = (row.split("\t", 1) for row in self.git("ls-files", "-z", "-s").fields)
        return [
            name
            for entry, name in rows
            if name in suspects and not self.is_verbatim(name, *entry.split()[:2])
        ]

    def untracked(self) -> list[str]:
        """Lists the untracked files that are not ignored."""
        return self.git("ls-files", "-z", "-o", "--exclude-standard").fields + self._in_modules(
            Worktree.untracked
        )

    def strays(self) -> list[str]:
        """Lists the topmost entries that the index lacks, ignored or not.

        Git's own listing leaves out sockets, pipes and anything named `.git`.
        """
        here = self.folders.strays(self.tracked(), self.modules)
        return self._in_modules(Worktree.strays) + here

    def tracked(self) -> set[str]:
        """Lists the paths of the commit that was checked out."""
        return set(self.git("ls-files", "-z").fields if self.index.exists() else ())

    def remove_env_files(self) -> list[str]:
        """Removes and lists untracked `.env` and `.env.*` files. Raises if one may be left."""
        entries = (entry for stray in self.strays() for entry in files.walk(self.tree, stray))
        found = [n for n, status in entries if ENV_FILE.search(n) and not stat.S_ISDIR(status[0])]
        for name in found:
            (self.tree / name).unlink()
        return found

    def _in_modules(self, listing: Callable[["Worktree"], list[str]]) -> list[str]:
        modules = self.modules.items()
        return [f"{path}/{name}" for path, module in modules for name in listing(module)]

    def _is_as_handed_over(self) -> bool:
        return self.worker_ref() == self.handed_over_at

    def _ask_worker_git(self, *args: str) -> str | None:
        self.reclaim()
        if not files.is_folder(self.worker_git):
            return None
        files.open_up(self.worker_git, self.worker_git.lstat())
        try:
            with gitdir.disarmed(self.worker_git, self.commit, self.source):
                git = self.git.using(GIT_DIR=self.worker_git).reporting_to(None)
                return git(*args, timeout=READ_TIMEOUT).text
        except GitError:
            return None

    def _can_update_to(self, commit: str) -> bool:
        """Says whether the index can be reused. A change of attributes may change every file."""
        if not self._marker.exists() or not (old := self.commit):
            return False
        if old == commit:
            return True
        if self.mirror.made_on(old, commit):  # The change has been listed, or soon will be.
            return ATTRIBUTES not in map(os.path.basename, self.mirror.changes(old, commit))
        attributes = ("--", f":(glob)**/{ATTRIBUTES}")
        diff = self.mirror.git(
            "diff-tree", "-r", "--quiet", old, commit, *attributes, ok=(0, 1, 128)
        )
        return diff.code == 0

    def is_verbatim(self, name: str, mode: str, blob: str) -> bool:
        """Says whether a file has its blob's very bytes.

        Git calls a file modified for ever if it was committed against its own eol attribute.
        """
        path = self.tree / name
        if not self.has_folder(os.path.dirname(name)) or path.is_symlink() or not path.is_file():
            return False
        status = path.stat()
        if mode != ("100755" if status.st_mode & stat.S_IXUSR else "100644"):
            return False
        digest = hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % status.st_size)
        with files.open_plain(path) as file:
            return hashlib.file_digest(file, lambda: digest).hexdigest() == blob
