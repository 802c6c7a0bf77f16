"""This module fits one worktree's kept paths to another, since some name the place where they lie.

A virtual environment does so in its scripts. Text and links can be mended, but a binary cannot.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from executor.process.child import run_tool
from executor.process.scope import Scope

# A mended file is dated this much earlier, which voids bytecode and makes no build look newer.
EARLIER = 2


def relocate(scope: Scope, copy: Path, links: Iterable[str], old: Path, new: Path) -> bool:
    """Makes a copy name the tree `new` in place of `old`, or returns False if it cannot.

    Files are replaced and not written to, since they are shared.
    """
    # These two folders' names are ours, and are spelt alike in a path, a URL and JSON.
    was, becomes = ("/".join(("", *tree.parts[-3:-1], "")) for tree in (old, new))
    # Python gives bytecode the path of its source as it loads it.
    found = run_tool(scope, copy, "grep", "-rlFZ", "--exclude=*.pyc", "-e", was, ".", ok=(0, 1))
    for path in (copy / os.fsdecode(name) for name in found.split(b"\0")[:-1]):
        content, status = path.read_bytes(), path.stat()
        if b"\0" in content:
            return False
        path.unlink()
        path.write_bytes(content.replace(was.encode(), becomes.encode()))
        path.chmod(status.st_mode)
        os.utime(path, (status.st_atime, status.st_mtime - EARLIER))
    for path in (copy / name for name in links):
        if was in (target := os.readlink(path)):
            path.unlink()
            path.symlink_to(target.replace(was, becomes))
    return True
