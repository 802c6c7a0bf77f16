"""An agent or a forge is one declaration, which says what the rest of the program must know of it.

The declarations live in `executor.agents` and `executor.forge`, one to a module, and each names the
code that drives it. The settings, git, the guard and the sandbox read only the declarations, so
they import none of that code and name no agent or forge. Both packages lie above the settings, so
their modules are found by name.
"""

import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from executor.model.fields import Rule, shown

if TYPE_CHECKING:
    from executor.config.signing import Signing

ANY_PROGRAM = "command"  # The kind of an agent that the settings alone describe.
NO_FORGE = "none"
DEFAULT_GIT_USER = "x-access-token"


class Tool(NamedTuple):
    """Tells the guard what one of an agent's tools does, and where its input says on what.

    A `shell` tool runs a script or an argv, and a `write` tool changes the file at a path. A
    `patch` tool takes a patch with `*** Update File:` lines. An `mcp` tool is judged by its name.
    """

    use: Literal["shell", "write", "patch", "mcp"]
    arguments: tuple[str, ...] = ()  # The first that a call has holds the command, path or patch.
    folder: str = ""  # The argument, if any, that names the folder in which a command runs.


class ModelApi(NamedTuple):
    """Declares a model's service, whose key the gateway keeps outside the agent's sandbox."""

    dialect: str  # It decides the routes: see `gateway.model.routes`.
    url: str  # The base URL, unless one of the variables gives another.
    url_variables: tuple[str, ...] = ()  # Each is set to the relay's URL.
    key_variables: tuple[str, ...] = ()  # Each that is set gets a placeholder.
    headers_variable: str | None = None  # Holds more headers, as lines of `Name: value`.
    takes_login: bool = True  # Whether the key in the agent's `login_file` is for this service.
    signing: "Signing | None" = None
    withheld: tuple[str, ...] = ()  # Variables that only the relay gets.
    inside: Mapping[str, str] = {}  # Variables that the agent needs once it is relayed.


ANTHROPIC = ModelApi(
    dialect="anthropic",
    url="https://api.anthropic.com",
    url_variables=("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    headers_variable="ANTHROPIC_CUSTOM_HEADERS",
)
OPENAI = ModelApi(
    dialect="openai",
    url="https://api.openai.com/v1",
    url_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    key_variables=("OPENAI_API_KEY",),
)


class AgentKind(NamedTuple):
    """Declares a kind of agent."""

    adapter: str  # "module:name" of its `Adapter`.
    built_in: bool = False  # It is offered under its own name, with no table in the settings.
    program: str | None = None  # Run where the settings give no `argv`.
    tools: Mapping[str, Tool] = {}  # By name. A name that ends in * stands for all that start so.
    settings_files: tuple[str, ...] = ()  # Patterns that no agent may write, in any folder.
    instruction_files: tuple[str, ...] = ()  # In a repository.
    apis: tuple[ModelApi, ...] = ()  # Its routes to a model.
    # These variables of the host's are passed on with no setting.
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    choice_variables: tuple[str, ...] = ()  # With one of these the user chooses another account.
    token_variable: str | None = None  # Gets the content of `token_file`.
    config_folder: str = ".agent"  # Holds its state, below HOME. No sandbox shows the user's own.
    config_variable: str | None = None  # Moves that folder, for a job and for the user.
    login_file: str | None = None  # In that folder.
    secret_files: tuple[str, ...] = ()  # In that folder, and removed once the agent has exited.
    login_advice: str = "Log the agent in."
    # A sandbox shows these: its settings for the whole host, and where it installs its versions.
    system_settings: tuple[str, ...] = ()
    version_folders: tuple[str, ...] = ()

    @property
    def account_variables(self) -> tuple[str, ...]:
        """Lists the host's variables that decide which account the agent uses."""
        return (*self.url_variables, *self.key_variables, *self.choice_variables)


class ForgeKind(NamedTuple):
    """Declares a kind of forge. Every kind needs a `forge_token_file`."""

    connect: str  # "module:name" of a function that takes (repo, home) and returns a `Forge`.
    hosts: tuple[str, ...] = ()  # A repository on one of these needs no `forge` setting.
    git_user: str = DEFAULT_GIT_USER  # Git logs in with this name, and the token as its password.
    tracker: str | None = None  # Like `connect`, but it returns a `Tracker`. Intake needs one.


@cache
def agent_kinds() -> dict[str, AgentKind]:
    """Returns the declaration of every kind of agent, by its name."""
    return {name: import_module(f"executor.agents.{name}").KIND for name in names_in("agents")}


def declared_forge(name: str) -> ForgeKind:
    """Returns the declaration of one kind of forge."""
    kind: ForgeKind = import_module(f"executor.forge.{name}").KIND
    return kind


def forge_at(url: str) -> str | None:
    """Returns the kind of forge that declares a remote's host as its own, if any does."""
    found = re.match(r"(?:\w+://)?(?:[^/@]+@)?([^/:]+)[:/]", url.lower())
    return next(
        (n for n in names_in("forge") if found and found[1] in declared_forge(n).hosts), None
    )


def resolve(reference: str) -> Any:
    """Imports the code that a declaration names as "module:name"."""
    module, name = reference.split(":")
    return getattr(import_module(module), name)


def names_in(package: str) -> tuple[str, ...]:
    """Returns the names of the kinds that `executor.agents` or `executor.forge` lists."""
    return tuple(import_module(f"executor.{package}").NAMES)


def _one_of(names: tuple[str, ...], value: object) -> object:
    if value not in names:
        *others, last = map(repr, names)
        raise ValueError(f"must be {', '.join(others)} or {last}, not {shown(value)}")
    return value


AgentKindName = Annotated[str, Rule(lambda value: _one_of(names_in("agents"), value))]
ForgeKindName = Annotated[str, Rule(lambda value: _one_of((*names_in("forge"), NO_FORGE), value))]
