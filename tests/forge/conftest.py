import importlib
from typing import Protocol

import pytest

from executor.config.home import Home
from executor.config.settings import RepoSettings
from executor.forge import open_forge

WORLDS = {"github": "GitHubWorld", "gitea": "GiteaWorld"}


class World(Protocol):
    """A fresh repository on a forge, with a commit on main, and the people around it.

    It is made as `World(folder)` and used as a context manager. Each method returns once the
    forge shows its effect.
    """

    settings: dict  # Its [repos.NAME] table. The token may write, but is no administrator's.

    def token_file(self, access: str) -> str:
        """Of another account, whose access is "read"."""

    def push(self, branch: str, files: dict) -> str:
        """Commit onto the branch, or onto a new one from main. Gives the commit."""

    def head(self, branch: str) -> str | None: ...

    def post_status(self, head: str, name: str, state: str) -> None:
        """The state is "pending", "success", "failure" or "error"."""

    def review(self, number: int, verdict: str, body="", *, by="writer", comments=()) -> int:
        """A ReviewVerdict by "writer" or "outsider". Comments are (path, line, body)."""

    def dismiss(self, number: int, review: int) -> None: ...

    def comment(self, number: int, body: str, *, by="writer") -> None: ...

    def protect(self, branch: str, checks: list[str]) -> None: ...

    def open_issue(self, title: str, body: str) -> int: ...

    def close_pull(self, number: int) -> None: ...


@pytest.fixture(params=WORLDS)
def world(request, tmp_path):
    module = importlib.import_module(f"tests.support.{request.param}")
    with getattr(module, WORLDS[request.param])(tmp_path / "world") as world:
        yield world


@pytest.fixture
def connect(world, tmp_path):
    def connect(**changes):
        table = world.settings | changes
        return open_forge(RepoSettings(**table), Home(tmp_path / "home"))

    return connect


@pytest.fixture
def forge(connect):
    return connect()
