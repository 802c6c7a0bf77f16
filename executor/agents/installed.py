"""An agent as this host has it: its program, its login and its environment.

What of the host's a sandbox must show for an agent and its MCP servers to start.
"""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from executor.agents.adapter import MALFORMED, Adapter, Login
from executor.agents.claude.adapter import Claude
from executor.agents.codex.adapter import Codex
from executor.agents.job_home import reclaim
from executor.agents.plain import PlainAgent
from executor.agents.state import AgentState, Identity
from executor.config.agents import AgentKind, AgentSettings, kind_of
from executor.config.home import Home
from executor.config.settings import Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.process import environment, files
from executor.secrets.known import learn_login, learn_variables
from executor.secrets.redactor import Redactor

ADAPTERS: dict[AgentKind, Callable[[AgentSettings], Adapter]] = {
    AgentKind.CLAUDE: Claude,
    AgentKind.CODEX: Codex,
    AgentKind.COMMAND: PlainAgent,
}
PROBE_TIMEOUT = 60.0


class Agent:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.settings = settings.all_agents[name]
        self.kind = kind_of(name, self.settings)
        self.adapter = ADAPTERS[self.kind](self.settings)
        self.state = AgentState(Home(settings.home), name)
        self._host_pass_env = settings.pass_env

    @property
    def argv(self) -> list[str]:
        """With the program's full path, so that a job's own PATH cannot swap it."""
        program, *rest = self.settings.argv or [self.adapter.program or self.name]
        path = self.settings.env.get("PATH") or os.environ.get("PATH", os.defpath)
        if not (found := shutil.which(os.path.expanduser(program), path=path)):
            raise AttemptError(
                ErrorKind.AGENT_MISSING,
                f"{program} is not on the supervisor's PATH ({path}). Install it, give its "
                f"full path as argv in [agents.{self.name}], or run `executor install-service` "
                "again from a shell that finds it.",
            )
        return [os.path.abspath(found), *rest]

    def credentials(self) -> dict[str, str]:
        """The variables that only this agent gets, and no setup or check."""
        return self._login().variables | self._given()

    def furnish(self, config: Path, private: Path) -> dict[str, str]:
        """Give the agent a folder for its state, and its login.

        A login file goes in `private`, which does not outlast even an attempt that is killed.
        """
        self.unfurnish(config)
        if (name := self.adapter.login_file) and (content := self._login().file):
            (private / name).touch(0o600, exist_ok=False)
            (private / name).write_bytes(content)
            (config / name).symlink_to(private / name)
        variable = self.adapter.config_variable
        return self.credentials() | ({variable: str(config)} if variable else {})

    def unfurnish(self, config: Path) -> None:
        """No worker may be running, or it could swap the folder for a link."""
        reclaim(config)
        for name in filter(None, (self.adapter.login_file, *self.adapter.secret_files)):
            files.remove(config / name)

    def login_fingerprint(self) -> str:
        """Changes when someone may have mended the login."""
        parts: list[object] = []
        with suppress(AttemptError):
            parts += self.credentials(), self._login()
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def not_logged_in(self, cause: str = "") -> AttemptError:
        words = (f"{self.name} is not logged in.", cause, self.adapter.login_advice)
        return AttemptError(ErrorKind.NOT_LOGGED_IN, " ".join(filter(None, words)))

    def fingerprint(self) -> str:
        """Changes when the program is replaced."""
        status = os.stat(path := os.path.realpath(self.argv[0]))
        return f"{path}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"

    def identity(self) -> Identity:
        known = self.state.identity()
        return known if known and known.fingerprint == self.fingerprint() else self.probe()

    def probe(self) -> Identity:
        """Raises with the remedy where the agent could not do a job."""
        fingerprint, argv = self.fingerprint(), self.argv
        with tempfile.TemporaryDirectory(dir=self.state.folder()) as folder:
            env = environment.from_host(self._host_pass_env) | self.furnish(
                Path(folder, "config"), Path(folder)
            )

            def run(*args: str, check: bool = False) -> subprocess.CompletedProcess[str]:
                options: dict[str, Any] = {"env": env, "cwd": folder, "timeout": PROBE_TIMEOUT}
                return subprocess.run(
                    [*argv, *args],
                    input="",
                    capture_output=True,
                    text=True,
                    errors="replace",
                    check=check,
                    **options,
                )

            try:
                version = self.adapter.version(run)
                logged_in = self.adapter.is_logged_in(run, env)
            except (OSError, subprocess.SubprocessError) as error:
                said = f"{error} {getattr(error, 'stderr', None) or ''}".strip()
                message = f"{argv[0]} does not run; install it again. {said}"
                raise AttemptError(ErrorKind.AGENT_MISSING, message) from error
        if not logged_in:
            raise self.not_logged_in(self._lent_login()[1])
        identity = Identity(fingerprint, os.path.realpath(argv[0]), version)
        self.state.remember(identity)
        return identity

    def _given(self) -> dict[str, str]:
        adapter, settings = self.adapter, self.settings
        given = environment.passed([*adapter.key_variables, *settings.pass_env]) | settings.env
        variable = settings.token_variable or adapter.token_variable
        if settings.token_file and variable:
            try:
                given[variable] = Path(settings.token_file).read_text("utf-8-sig").strip()
            except (OSError, ValueError) as error:
                raise self.not_logged_in(f"Its token_file cannot be read: {error}.") from error
        return given

    def _login(self) -> Login:
        """The user's own is lent only to an agent that is given no key."""
        given = self._given()
        keys = (name for name in self.adapter.key_variables if not name.endswith("_URL"))
        return Login() if any(map(given.get, keys)) else self._lent_login()[0]

    def users_login(self) -> Path | None:
        adapter = self.adapter
        own = os.environ.get(adapter.config_variable or "")
        folder = Path(own) if own else Path.home() / adapter.config_folder
        return folder / adapter.login_file if adapter.login_file else None

    def _lent_login(self) -> tuple[Login, str]:
        """Or none, and why not."""
        adapter = self.adapter
        if not (path := self.users_login()):
            return Login(), ""
        try:
            login = adapter.lend_login(json.loads(path.read_bytes()))
        except FileNotFoundError:
            return Login(), ""
        except OSError as error:
            return Login(), f"{path} cannot be read: {error.strerror}."
        except MALFORMED:
            return Login(), f"{path} holds no login."
        if login.expires <= time.time():
            return (
                Login(),
                f"The login in {path} has expired: use {adapter.program} once to renew it.",
            )
        return login, ""


def programs_of(agent: Agent) -> list[str]:
    return [name for name in _named_files(agent) if os.access(name, os.X_OK)]


def scripts_of(agent: Agent) -> list[Path]:
    """Each alone, since its folder may hold anything; but npm's need the packages beside them."""
    names = (name for name in _named_files(agent) if not os.access(name, os.X_OK))
    spellings = {spelling for n in names for spelling in (os.path.normpath(n), os.path.realpath(n))}
    return sorted({Path("".join(name.partition("/node_modules/")[:2])) for name in spellings})


def _named_files(agent: Agent) -> Iterator[str]:
    words = agent.argv
    for server in agent.settings.mcp.values():
        words += [server.command or "", *server.args]
    return (word for word in words if os.path.isabs(word) and os.path.isfile(word))


def learn_agent_secrets(secrets: Redactor, settings: Settings) -> None:
    """Teaches a redactor the keys and logins of every agent on this host."""
    for agent in (Agent(name, settings) for name in settings.all_agents):
        learn_variables(secrets, environment.passed(agent.adapter.key_variables))
        if login := agent.users_login():
            learn_login(secrets, login)
