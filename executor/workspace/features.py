"""This module notices that a repository uses submodules or LFS, so that no other pays for them.

The mirror's folder for either is made when it is first needed. While that folder is absent, every
step for the feature is skipped.
"""

from executor.workspace import gitmodules, lfs
from executor.workspace.mirror import Mirror

ATTRIBUTES = ".gitattributes"


def notice(mirror: Mirror, *commits: str) -> set[str]:
    """Makes the mirror's folder for each feature of these commits, and names their filters."""
    found = mirror.git(
        *("grep", "-h", "-o", "-a", "-i", "-E", "--no-color", "--no-recurse-submodules"),
        *("--no-line-number", "--no-column"),
        *("-e", r"^[^#]*[[:space:]]filter=[^[:space:]]+", "-e", r"^[[:space:]]*\[submodule"),
        *(*commits, "--", gitmodules.FILE, f":(glob)**/{ATTRIBUTES}"),
        ok=(0, 1),
    ).text.split("\n")
    filters = {line.rpartition("filter=")[2] for line in found if "filter=" in line}
    if any(line and "filter=" not in line for line in found):
        mirror.modules.mkdir(exist_ok=True)
    if "lfs" in filters:
        lfs.require_installed()
        mirror.lfs_store.mkdir(exist_ok=True)
    return filters
