"""A reusable checkout. The executor sees it through a git directory and index of its own.

The worker's `.git` is rebuilt for every use and never believed, so its configuration, hooks,
index flags and replace refs neither run nor hide anything.
"""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

from executor.config.policy import Policy
from executor.process import files
from executor.workspace import gitdir
from executor.workspace.commits import Author
from executor.workspace.git import Git, GitError, bare_environment
from executor.workspace.keep import Keep
from executor.workspace.mirror import Mirror

ENV_FILE = re.compile(r"(^|/)\.env(\.[^/]*)?\Z")
READ_TIMEOUT = 10.0  # A worker can leave a named pipe where git expects a file.


class Worktree:
    def __init__(self, root: Path, mirror: Mirror) -> None:
        self.root = root
        self.mirror = mirror
        self.tree = root / "tree"
        self.own_git = root / "git"
        self.worker_git = self.tree / ".git"
        self.index = self.own_git / "index"
        self.keep = Keep(self.tree, root)
        # Names the commit that the index holds. Absent while the two may disagree.
        self._marker = self.own_git / "CHECKED_OUT"
        self.git = Git(mirror.scope, root, {**bare_environment(), **mirror.marks}).using(
            GIT_DIR=self.own_git, GIT_WORK_TREE=self.tree
        )

    @property
    def commit(self) -> str:
        return self._marker.read_text()

    def check_out(self, commit: str, policy: Policy) -> None:
        """Make the tree exactly the commit, plus the kept paths as setup left them.

        Nothing ever refreshes the index, so git rewrites every file that has been touched since
        it last wrote it, even one that would hash the same.
        """
        if not self._can_update_to(commit):
            gitdir.create(self.own_git, self.mirror, commit)
        self._marker.unlink(missing_ok=True)
        self.reclaim()
        files.remove(self.worker_git)
        self.keep.follow(policy)
        self.keep.remove_all_else(self.strays())
        gitdir.exclude(self.own_git, policy.keep)
        self.git("read-tree", "--reset", "-u", commit, config={"checkout.workers": "0"})
        self.keep.restore()
        self._marker.write_text(commit)

    def hand_over(
        self, head: str, branch: str | None, refs: Mapping[str, str], author: Author
    ) -> None:
        """Give the tree a fresh `.git` at `head`. What differs from it shows as uncommitted."""
        gitdir.create(self.worker_git, self.mirror, head)
        gitdir.furnish(self.worker_git, head, branch, refs, author)
        shutil.copyfile(self.own_git / "info/exclude", self.worker_git / "info/exclude")
        shutil.copy2(self.index, self.worker_git / "index")
        if head != self.commit:
            self.git.using(GIT_DIR=self.worker_git)("read-tree", "--reset", head)

    def worker_ref(self, name: str = "HEAD") -> str | None:
        """None where the worker's `.git` no longer says."""
        return self._ask_worker_git("rev-parse", "-q", "--verify", name) or None

    def worker_refs(self, *patterns: str) -> dict[str, str]:
        listing = self._ask_worker_git(
            "for-each-ref", "--format=%(refname) %(objectname)", *patterns
        )
        return dict(line.split(" ") for line in listing.split("\n") if line)

    def reclaim(self) -> None:
        """A job may have removed the tree, put a link in its place, or locked us out of it."""
        if not files.is_folder(self.tree):
            files.remove(self.tree)
            self.tree.mkdir()
        files.open_up(self.tree, self.tree.lstat())

    def modified(self) -> list[str]:
        """Tracked paths that differ from the commit that was checked out."""
        suspects = set(self.git("ls-files", "-z", "-m").fields)
        if not suspects:
            return []
        rows = (row.split("\t", 1) for row in self.git("ls-files", "-z", "-s").fields)
        return [
            name
            for entry, name in rows
            if name in suspects and not self.is_verbatim(name, *entry.split()[:2])
        ]

    def untracked(self) -> list[str]:
        """Those that are not ignored."""
        return self.git("ls-files", "-z", "-o", "--exclude-standard").fields

    def strays(self) -> list[str]:
        """The topmost entries that the index lacks, ignored or not.

        Git's own listing leaves out sockets, pipes and anything named `.git`.
        """
        tracked = set(self.git("ls-files", "-z").fields)
        folders = {name.rpartition("/")[0] for name in tracked}
        for folder in list(folders):
            while (folder := folder.rpartition("/")[0]) not in folders:
                folders.add(folder)
        found, pending = [], [""]
        while pending:
            prefix = pending.pop()
            path = f"{self.tree}/{prefix}"
            files.open_up(path, os.lstat(path))
            for entry in os.scandir(path):
                name = prefix + entry.name
                is_folder = entry.is_dir(follow_symlinks=False)
                if is_folder and name in folders:
                    pending.append(f"{name}/")
                elif (is_folder or name not in tracked) and name != ".git":
                    found.append(name)
        return found

    def remove_env_files(self) -> list[str]:
        """Untracked `.env` and `.env.*` files, wherever they are. Raises if one may be left."""
        entries = (entry for stray in self.strays() for entry in files.walk(self.tree, stray))
        found = [n for n, status in entries if ENV_FILE.search(n) and not stat.S_ISDIR(status[0])]
        for name in found:
            (self.tree / name).unlink()
        return found

    def _ask_worker_git(self, *args: str) -> str:
        self.reclaim()
        if not files.is_folder(self.worker_git):
            return ""
        files.open_up(self.worker_git, self.worker_git.lstat())
        gitdir.disarm(self.worker_git, self.commit)
        try:
            return self.git.using(GIT_DIR=self.worker_git)(*args, timeout=READ_TIMEOUT).text
        except GitError:
            return ""

    def _can_update_to(self, commit: str) -> bool:
        """Attributes decide how files are written, so a change to them touches every file."""
        if not self._marker.exists() or not (old := self.commit):
            return False
        if old == commit:
            return True
        attributes = ("--", ":(glob)**/.gitattributes")
        diff = self.mirror.git(
            "diff-tree", "-r", "--quiet", old, commit, *attributes, ok=(0, 1, 128)
        )
        return diff.code == 0

    def is_verbatim(self, name: str, mode: str, blob: str) -> bool:
        """Git calls a file modified for ever if it was committed against its own eol attribute."""
        path = self.tree / name
        if path.is_symlink() or not path.is_file():
            return False
        status = path.stat()
        if mode != ("100755" if status.st_mode & stat.S_IXUSR else "100644"):
            return False
        digest = hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % status.st_size)
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: digest).hexdigest() == blob
