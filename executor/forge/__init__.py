"""Pull-request services. `requests` is imported only with the first forge that is opened."""

import importlib
from typing import cast

from executor.config.home import Home
from executor.config.settings import ForgeKind, RepoSettings
from executor.forge.protocol import Forge

MODULES = {ForgeKind.GITHUB: "github", ForgeKind.GITEA: "gitea"}


def open_forge(repo: RepoSettings, home: Home) -> Forge | None:
    """None for a plain remote. Each module's `connect(repo, home)` makes no request."""
    if repo.forge_kind is None:
        return None
    module = importlib.import_module(f"{__name__}.{MODULES[repo.forge_kind]}")
    return cast(Forge, module.connect(repo, home))
