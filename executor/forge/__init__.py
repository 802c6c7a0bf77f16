"""This package speaks to forges, the services that hold pull requests.

Each forge is a module or package here with a `KIND`. Loading the settings may import this file and
those declarations, so `requests` and the rest of a forge's code wait for `load`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from executor.config.kinds import declared_forge, resolve
from executor.model.errors import AttemptError, ErrorKind

if TYPE_CHECKING:
    from executor.config.home import Home
    from executor.config.settings import RepoSettings
    from executor.forge.protocol import Forge
    from executor.forge.tracker import Tracker

NAMES = (
    "github",
    "gitea",
)


def load(kind: str) -> Callable[[RepoSettings, Home], Forge]:
    """Imports the code of a kind of forge, and returns the function that connects to one."""
    return cast("Callable[..., Forge]", resolve(declared_forge(kind).connect))


def open_forge(repo: RepoSettings, home: Home) -> Forge | None:
    """Returns a repository's forge, or None for a plain remote. It makes no request."""
    if not (kind := repo.forge_kind):
        return None
    return cast("Forge", _Checked(load(kind)(repo, home)))


def open_tracker(repo: RepoSettings, home: Home) -> Tracker:
    """Returns the tracker of a repository that has a forge. It makes no request."""
    if not (connect := declared_forge(repo.forge_kind or "").tracker):
        raise AttemptError(ErrorKind.NO_FORGE, f"{repo.forge_kind} has no tracker for intake.")
    return cast("Tracker", _Checked(resolve(connect)(repo, home)))


class _Checked:
    """Blames the forge for a reply of the wrong shape, so that no adapter has to check for one."""

    def __init__(self, forge: Forge | Tracker) -> None:
        self._forge = forge

    def __getattr__(self, name: str) -> Callable[..., object]:
        return partial(self._call, name, getattr(self._forge, name))

    def _call(self, name: str, method: Callable[..., object], *args: Any, **options: Any) -> object:
        try:
            return method(*args, **options)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            message = f"The forge's reply for {name} makes no sense: {error!r}"
            raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, message) from error
