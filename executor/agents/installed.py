"""This module finds an agent on this host: its program, its login and its environment."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from executor.agents import load
from executor.agents.adapter import Login
from executor.agents.events import MALFORMED
from executor.agents.interpreter import start_fault
from executor.agents.job_home import reclaim
from executor.agents.state import AgentState, Identity, Pause
from executor.config.agents import kind_of
from executor.config.home import Home
from executor.config.kinds import AgentKind, ModelApi, agent_kinds
from executor.config.settings import SandboxUse, Settings
from executor.gateway.model.signing import Signer, SigningError
from executor.model.errors import AttemptError, ErrorKind, InputError
from executor.model.records import replace
from executor.process import environment, files
from executor.secrets.files import read_secret
from executor.secrets.known import learn_document, learn_variables
from executor.secrets.redactor import Redactor

PROBE_TIMEOUT = 60.0
LARGEST_LOGIN = 2**20
SIGNED_WITH = {
    "aws": "your AWS credentials",
    "google": "your Google Cloud credentials",
    "command": "the key that your command prints",
}


class Agent:
    """Joins an agent's settings to its declaration, its adapter and what the host remembers."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.settings = settings.all_agents[name]
        self.kind = kind_of(name, self.settings)
        self.declared = agent_kinds()[self.kind]
        self.adapter = load(self.kind)(self.settings)
        self.state = AgentState(Home(settings.home), name)
        self._host_pass_env = settings.pass_env
        self._has_sandbox = settings.sandbox is not SandboxUse.OFF

    @property
    def argv(self) -> list[str]:
        """Returns its command with the program's full path, so that a job's PATH cannot swap it."""
        program, *rest = self.settings.argv or [self.declared.program or self.name]
        path = self.settings.env.get("PATH") or os.environ.get("PATH", os.defpath)
        if not (found := shutil.which(os.path.expanduser(program), path=path)):
            raise AttemptError(
                ErrorKind.AGENT_MISSING,
                f"{program} is not on the supervisor's PATH ({path}). Install it, give its "
                f"full path as argv in [agents.{self.name}], or run `executor install-service` "
                "again from a shell that finds it.",
            )
        if fault := start_fault(found, path):
            raise AttemptError(ErrorKind.AGENT_MISSING, f"{found} cannot be started: {fault}.")
        return [os.path.abspath(found), *rest]

    def login(self) -> Login:
        """Reads what only this agent may use, and no setup or check, as it is now."""
        account = self._account()
        own = self._own_login(account)
        variables = own.variables | account.variables
        return replace(account, variables=variables, file=own.file, token=own.token)

    def describe_account(self) -> str:
        """Says which service the agent asks and with whose key, and gives no secret away."""
        login = self.login()
        own = self._own_login(self._account())
        if not (apis := self.model_apis(login)):
            return f"asks {login.provider or 'its model'} itself, and holds any key that it has"
        api, given = apis[0], login.variables
        url = next(filter(None, map(given.get, api.url_variables)), api.url)
        host = url.partition("://")[2].partition("/")[0].rpartition("@")[2]
        keys = [f"{name}{_ending(given[name])}" for name in api.key_variables if given.get(name)]
        if api.signing:
            keys = [SIGNED_WITH[api.signing.way]]
            keys[0] += f" ({given['AWS_PROFILE']})" if given.get("AWS_PROFILE") else ""
        elif own.variables or own.token:
            owner = self.adapter.owner_of(own, _users_folder(self.declared))
            keys = ["your own login" + (f" ({owner})" if owner else "")]
        place = f"{login.provider} at {host}" if login.provider else host
        return f"asks {place} with {' and '.join(keys) or 'no key'}"

    def model_apis(self, login: Login) -> list[ModelApi]:
        """Returns the services that the agent would ask through the relay, with this login."""
        if not self.settings.relay:
            return []
        apis = self.adapter.model_apis(self.declared.apis, login)
        if not (own := self.settings.api):
            return apis
        keys = (own.key_variable,) if own.key_variable else ()
        api = ModelApi(own.dialect, own.url, (own.url_variable,), keys)
        taken = {own.url_variable, *keys}
        return [*(a for a in apis if not taken & {*a.url_variables, *a.key_variables}), api]

    def install_login(self, login: Login, config: Path, private: Path) -> dict[str, str]:
        """Gives the agent its state folder and a login, and returns the variables for both.

        A login file goes in `private`, which is removed even after an attempt is killed.
        """
        self.remove_login(config)
        if (name := self.declared.login_file) and (content := login.file):
            (private / name).touch(0o600, exist_ok=False)
            (private / name).write_bytes(content)
            (config / name).symlink_to(private / name)
        variable = self.declared.config_variable
        return login.variables | ({variable: str(config)} if variable else {})

    def remove_login(self, config: Path) -> None:
        """Removes the files that hold secrets from the agent's state folder.

        No worker may be running, or it could swap the folder for a link.
        """
        reclaim(config)
        for name in filter(None, (self.declared.login_file, *self.declared.secret_files)):
            files.remove(config / name)

    def login_fingerprint(self) -> str:
        """Returns a digest that changes when someone may have mended the login."""
        parts: list[object] = []
        with suppress(AttemptError):
            parts += self.login(), self._own_login(self._account())
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def pause(self) -> Pause | None:
        """Returns the pause that is in force, unless the login has changed since it began."""
        pause = self.state.pause()
        return pause if pause and pause.account in (None, self.login_fingerprint()) else None

    def not_logged_in(self, cause: str = "") -> AttemptError:
        """Returns the error for a missing or refused login, with the remedy."""
        advice = self.declared.login_advice
        with suppress(AttemptError, *MALFORMED):
            account = self.adapter.find_account(self.settings.env, _users_folder(self.declared))
            if account.provider or account.key_command:
                service = account.provider or "its gateway"
                advice = f"Mend its key for {service}. To do without that: {advice}"
        words = (f"{self.name} is not logged in.", cause, advice)
        return AttemptError(ErrorKind.NOT_LOGGED_IN, " ".join(filter(None, words)))

    def fingerprint(self) -> str:
        """Returns a text that changes when the program is replaced."""
        status = os.stat(path := os.path.realpath(self.argv[0]))
        return f"{path}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"

    def identity(self) -> Identity:
        """Returns the program's path and version, probing only if it has been replaced."""
        known = self.state.identity()
        return known if known and known.fingerprint == self.fingerprint() else self.probe()

    def probe(self) -> Identity:
        """Runs the program to learn its version. Raises, with the remedy, if it cannot do a job."""
        self.require_host()
        fingerprint, argv, login = self.fingerprint(), self.argv, self.login()
        apis = self.model_apis(login)
        signings = [api.signing for api in apis if api.signing]
        with tempfile.TemporaryDirectory(dir=self.state.folder()) as folder:
            env = environment.from_host(self._host_pass_env)
            env |= self.install_login(login, Path(folder, "config"), Path(folder))
            run, option = partial(_run, argv, folder, env), self.adapter.version_option
            try:
                version = run(option, check=True).stdout.strip() if option else None
                logged_in = bool(signings or login.provider) or self.adapter.is_logged_in(run, env)
                for signing in signings:
                    Signer(signing, login.variables).login()
                fault = self.adapter.version_fault(run, version or "", is_relayed=bool(apis))
            except SigningError as error:
                message = f"{self.name} is not logged in. {error}"
                raise AttemptError(ErrorKind.NOT_LOGGED_IN, message) from error
            except (OSError, subprocess.SubprocessError) as error:
                said = f"{error} {getattr(error, 'stderr', None) or ''}".strip()
                message = f"{argv[0]} does not run; install it again. {said}"
                raise AttemptError(ErrorKind.AGENT_MISSING, message) from error
        if not logged_in:
            raise self.not_logged_in(self._lent_login()[1])
        if fault:
            message = f"{argv[0]} is {version}, and {fault}. Upgrade it."
            raise AttemptError(ErrorKind.AGENT_MISSING, message)
        identity = Identity(fingerprint, os.path.realpath(argv[0]), version)
        self.state.remember(identity)
        return identity

    def require_host(self, *, sandboxed: bool = True) -> None:
        """Refuses to run the agent without the sandbox or the library that its adapter needs."""
        if self.adapter.needs_sandbox and not (sandboxed and self._has_sandbox):
            message = 'It runs only in the sandbox. Take sandbox = "off" out of the settings.'
            raise AttemptError(ErrorKind.AGENT_MISSING, message)
        if missing := self.adapter.missing_library():
            raise AttemptError(ErrorKind.AGENT_MISSING, missing)

    def programs(self) -> list[str]:
        """Returns the host's programs that the agent and its MCP servers start."""
        return [name for name in self._named_files() if os.access(name, os.X_OK)]

    def scripts(self) -> list[Path]:
        """Returns the other files that their commands name, for a sandbox to show.

        Each is shown alone, since its folder may hold anything. A script in `node_modules` needs
        the packages beside it, so that whole folder is shown.
        """
        names = [name for name in self._named_files() if not os.access(name, os.X_OK)]
        spellings = {*map(os.path.normpath, names), *map(os.path.realpath, names)}
        return sorted({Path("".join(name.partition("/node_modules/")[:2])) for name in spellings})

    def _named_files(self) -> list[str]:
        words = self.argv
        for server in self.settings.mcp.values():
            words += [server.command or "", *server.args]
        return [word for word in words if os.path.isabs(word) and os.path.isfile(word)]

    def _given(self) -> dict[str, str]:
        """Returns the variables that come from the host's environment and from the settings."""
        kind, settings = self.declared, self.settings
        own_key = settings.api.key_variable if settings.api else None
        names = [*kind.url_variables, *kind.key_variables, *settings.pass_env, own_key or ""]
        # A key that the host passes to every program must not reach the agent by that way either.
        for api in kind.apis:
            names += {*api.url_variables, *api.key_variables} & {*self._host_pass_env}
        given = environment.passed(names) | settings.env
        variable = settings.token_variable or own_key or kind.token_variable
        if settings.token_file and variable:
            try:
                given[variable] = read_secret(settings.token_file, "Its token_file").strip()
            except InputError as error:
                raise self.not_logged_in(str(error)) from error
        return given

    def _account(self) -> Login:
        folder = _users_folder(self.declared)
        try:
            account = self.adapter.find_account(self._given(), folder)
        except MALFORMED as error:
            message = f"The provider in the settings in {folder} is malformed: {error!r}."
            raise AttemptError(ErrorKind.NOT_LOGGED_IN, message) from error
        if account.key_command and not self.settings.relay:
            raise self.not_logged_in("A command gives its key, and that needs the relay.")
        return account

    def _own_login(self, account: Login) -> Login:
        """Returns the user's own login, which is lent only to an agent with no other account."""
        has_key = any(map(account.variables.get, self.declared.key_variables))
        return Login() if has_key or account.is_whole else self._lent_login()[0]

    def _lent_login(self) -> tuple[Login, str]:
        """Returns what a job may have of the user's login, or an empty login and the reason."""
        if not (path := _login_file(self.declared)):
            return Login(), ""
        try:
            login = self.adapter.lend_login(_read_login(path))
        except InputError as error:
            return Login(), "" if isinstance(error.__cause__, FileNotFoundError) else str(error)
        except MALFORMED:
            return Login(), f"{path} holds no login."
        if login.expires <= time.time():
            remedy = f"use {self.declared.program} once to renew it"
            return Login(), f"The login in {path} has expired: {remedy}."
        return login, ""


def learn_agent_secrets(secrets: Redactor, settings: Settings) -> None:
    """Teaches a redactor the keys and logins of every agent on this host."""
    for kind in (agent_kinds()[kind_of(*table)] for table in settings.all_agents.items()):
        learn_variables(secrets, environment.passed(kind.account_variables))
        if path := _login_file(kind):
            with suppress(InputError, *MALFORMED):
                learn_document(secrets, _read_login(path))


def _login_file(kind: AgentKind) -> Path | None:
    """Returns where the user's own login to this kind of agent would be."""
    return _users_folder(kind) / kind.login_file if kind.login_file else None


def _users_folder(kind: AgentKind) -> Path:
    return Path(os.environ.get(kind.config_variable or "") or Path.home() / kind.config_folder)


def _ending(key: str) -> str:
    """Returns enough of a long key for its owner to tell it from another."""
    return f" (...{key[-4:]})" if len(key) >= 32 else ""


def _read_login(path: Path) -> Any:
    return json.loads(read_secret(path, "The login", LARGEST_LOGIN))


def _run(
    argv: list[str], cwd: str, env: dict[str, str], *args: str, check: bool = False
) -> subprocess.CompletedProcess[str]:
    options: dict[str, Any] = {"cwd": cwd, "env": env, "check": check, "timeout": PROBE_TIMEOUT}
    return subprocess.run(
        [*argv, *args], input="", capture_output=True, errors="replace", **options
    )
