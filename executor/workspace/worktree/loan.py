"""A loan holds the unpublished objects that one sandboxed job may read: those of its own work.

The mirror holds every job's checkpoints, so no sandbox shows it. A sandboxed worktree borrows what
was fetched from the remote, and its loan. The loan is made afresh for each checkout.
"""

import os
from collections.abc import Collection
from pathlib import Path

from executor.process import files
from executor.workspace import lfs
from executor.workspace.mirror import Mirror


class Loan:
    """Manages the loan of one worktree, which its submodules share."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.objects = folder / "objects"
        self._large_files = folder / "lfs/objects"  # git-lfs looks beside borrowed objects.

    def renew(self) -> None:
        """Takes back all that was lent."""
        files.remove(self.folder)
        (self.objects / "pack").mkdir(parents=True)
        self._large_files.mkdir(parents=True)

    def add(self, mirror: Mirror, wanted: Collection[str], published: Collection[str]) -> None:
        """Lends what `wanted` leads to and the remote did not give. `published` ends the search."""
        if not (own := set(wanted).difference(published)):
            return
        request = "".join(f"{line}\n" for line in (*own, *(f"^{id}" for id in published)))
        pack = ("pack-objects", "-q", "--revs", "--local", "--non-empty", "--window=0")
        mirror.git(*pack, str(self.objects / "pack/pack"), stdin=request.encode())

    def add_large_files(self, mirror: Mirror, commits: Collection[str]) -> None:
        """Lends the LFS objects of these commits, and of their unpublished history."""
        for oid in lfs.objects_of(mirror, commits):
            source = lfs.stored(mirror, oid)
            target = self._large_files / source.relative_to(mirror.lfs_store / "objects")
            if source.exists() and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                os.link(source, target)
