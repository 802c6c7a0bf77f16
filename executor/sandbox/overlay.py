"""This module gives each of a job's programs a throw-away overlay of the package cache.

What a program writes goes to an upper folder in the attempt's scratch. Only setup on trusted code
has that folder added to the cache; see `generations.py`. Where overlays cannot be mounted, the
upper folder is all that a program gets.

bubblewrap mounts overlays only from 0.11, and then waits for the disk's dirty pages at each exit.
So a shell mounts the overlay first, in a namespace of its own, and then becomes bubblewrap.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from executor.process import files
from executor.sandbox.generations import Generation, Generations

MOUNT_THEN_RUN = '"$1" -n -t overlay -o "$2" overlay "$3" && shift 3 && unset OLDPWD && exec "$@"'
TRIAL_TIMEOUT = 30.0


@dataclass(frozen=True)
class Overlay:
    """Describes the folder that one program gets as its package cache."""

    source: Path  # What is mounted,
    target: Path  # and where the program finds it.
    wrapper: Sequence[str] = ()  # The command that makes `source`, and then runs its arguments.


def can_overlay(home: Path) -> bool:
    """Says whether an overlay can be mounted in a folder."""
    with tempfile.TemporaryDirectory(dir=home) as folder:
        cache = PackageCache(Path(folder), Path(folder))
        cache.overlay({})  # Makes the folders.
        return cache._can_overlay


class PackageCache:
    """Holds one attempt's view of a repository's package cache."""

    def __init__(self, repo_folder: Path, scratch: Path) -> None:
        self._generations = Generations(repo_folder)
        self._target = repo_folder / "cache"  # Kept paths may name it, so it is always the same.
        self._folder = scratch / "cache"
        self._upper = self._folder / "upper"
        self._generation = Generation()
        self._private: list[Path] = []  # Layers above the generation, topmost first.

    def reset(self) -> None:
        """Forgets all that the attempt's programs wrote, and takes up the newest generation."""
        files.remove(self._folder)
        self._generation, self._private = self._generations.hold_current(), []

    def discard_writes(self) -> None:
        """Forgets what was written since setup ended."""
        files.remove(self._upper)

    @property
    def generation(self) -> Generation:
        return self._generation

    @property
    def has_own_writes(self) -> bool:
        """Says whether the attempt's programs see anything here that a later job would not."""
        return bool(self._private or (self._upper.exists() and os.listdir(self._upper)))

    def end_setup(self, trusted_as: str | None, *, again: bool = False) -> None:
        """Puts what setup wrote out of reach of later programs' writes.

        `trusted_as` names a setup that later jobs may use. Each such setup is added only once,
        unless `again` is set.
        """
        if not (self._upper.exists() and os.listdir(self._upper) and self._can_overlay):
            return
        if trusted_as and (again or trusted_as != self._generation.made_by) and not self._private:
            with suppress(OSError):  # Later jobs then fetch for themselves.
                self._generation = self._generations.add(self._upper, self._generation, trusted_as)
        if self._upper.exists():
            self._private.insert(0, self._upper.rename(self._folder / str(len(self._private))))

    def overlay(self, links: Mapping[str, str]) -> Overlay:
        """Makes the folders for the next program's overlay, with these links to the host in it."""
        self._upper.mkdir(parents=True, exist_ok=True)
        layers = [*self._private, *self._generations.paths(self._generation)]
        if links:
            # In a layer of their own, so that no generation has a link that outlives its target.
            holder = self._folder / "links" if self._can_overlay else self._upper
            holder.mkdir(exist_ok=True)
            for name, target in links.items():
                files.link_below(holder, name, target)
            layers.append(holder)
        if not layers or not self._can_overlay:
            return Overlay(self._upper, self._target)
        return self._overlay(layers, self._upper)

    def close(self) -> None:
        self._generations.release()

    @cached_property
    def _can_overlay(self) -> bool:
        """Tries a mount. The kernel, a security module or the home's file system may refuse it."""
        lower, upper = (Path(tempfile.mkdtemp(dir=self._folder)) for _ in range(2))
        argv = [*self._overlay([lower], upper).wrapper, "/bin/sh", "-c", ":"]
        try:
            subprocess.run(argv, env={}, capture_output=True, timeout=TRIAL_TIMEOUT, check=True)
        except (OSError, subprocess.SubprocessError):
            return False
        return True

    def _overlay(self, layers: Sequence[Path], upper: Path) -> Overlay:
        # A volatile overlay leaves its work folder unfit for another.
        work, merged = (Path(tempfile.mkdtemp(dir=self._folder)) for _ in range(2))
        # The options know no quoting. Below the home, every name is ours and needs none.
        home = os.path.commonpath([self._folder, self._target])
        *lower, top, aside = (str(path.relative_to(home)) for path in (*layers, upper, work))
        options = f"lowerdir={':'.join(lower)},upperdir={top},workdir={aside},userxattr,volatile"
        unshare, mount = (shutil.which(name) or name for name in ("unshare", "mount"))
        enter = (unshare, "--map-root-user", "--mount", f"--wd={home}")
        shell = ("/bin/sh", "-c", MOUNT_THEN_RUN, "sh", mount, options, str(merged))
        return Overlay(merged, self._target, [*enter, *shell])
