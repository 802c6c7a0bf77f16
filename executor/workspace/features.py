"""This module notices that a repository uses submodules or LFS, so that no other pays for them.

The mirror's folder for either is made when it is first needed. While that folder is absent, every
step for the feature is skipped.
"""

from executor.workspace import gitmodules, lfs
from executor.workspace.mirror import Mirror

ATTRIBUTES = ".gitattributes"


def notice(mirror: Mirror, *commits: str) -> None:
    """Makes the mirror's folder for each feature that any of these commits uses."""
    found = mirror.git(
        *("grep", "-l", "-z", "-i", "-E", "--no-color", "--no-recurse-submodules"),
        *("-e", r"^[^#]*[[:space:]]filter=lfs", "-e", r"^[[:space:]]*\[submodule", *commits),
        *("--", gitmodules.FILE, f":(glob)**/{ATTRIBUTES}"),
        ok=(0, 1),
    ).fields
    if any(name.endswith(gitmodules.FILE) for name in found):
        mirror.modules.mkdir(exist_ok=True)
    if any(name.endswith(ATTRIBUTES) for name in found):
        lfs.require_installed()
        mirror.lfs_store.mkdir(exist_ok=True)
