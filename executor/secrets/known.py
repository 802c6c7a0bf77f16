"""This module works out which of the host's values are secret, and teaches them to a redactor."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote

from executor.config.home import Home
from executor.config.settings import Secret, Settings
from executor.model.errors import AttemptError, ErrorKind, InputError
from executor.process import environment
from executor.secrets.files import read_secret
from executor.secrets.redactor import Redactor

SECRET_NAME = re.compile(
    r"(?i)(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|AUTHORIZATION|COOKIE|KEY"
    r"|(^|_)(PASS|PAT|AUTH))S?(_|$)"
)
NAME_OF_A_SETTING = re.compile(r"(?i)_(FILE|PATH|DIR|URL|URI|ID|NAME|TYPE|MODE|SOCK|TOKENS)$")
URL_LOGIN = re.compile(r"(\w+)://([^/@\s:]*)(?::([^/\s]*))?@")
SHORTEST_TOKEN_AS_USER = 20

_worked_out: list[tuple[Settings, list[str]]] = []


def learn_host_secrets(secrets: Redactor, settings: Settings, repo: str | None) -> None:
    """Teaches a redactor the secrets in the settings, and in the files that they name.

    A file that cannot be read is passed over here, and reported by whatever needs it.
    """
    for value in (*secrets_in_settings(settings), *_passwords_in_urls(repo or "")):
        secrets.add(value)
    files = [settings.token_file, *(agent.token_file for agent in settings.agents.values())]
    if repo:
        files += (secret.file for secret in settings.repo(repo).secrets.values())
        files += (each.forge_token_file for each in settings.repos.values())
        if apps := [each.github_app for each in settings.repos.values() if each.github_app]:
            files += (app.key_file for app in apps)
            files += map(str, Home(settings.home).app_tokens.glob("*"))
    for file in filter(None, files):
        with suppress(InputError):
            secrets.add(read_secret(file, "A secret"))


def secrets_in_settings(settings: Settings) -> list[str]:
    """Returns the secrets in the settings. The supervisor fills this cache before it forks."""
    if not _worked_out or _worked_out[0][0] is not settings:
        _worked_out[:] = [(settings, _find_in_settings(settings))]
    return _worked_out[0][1]


def _find_in_settings(settings: Settings) -> list[str]:
    tables = [environment.from_host(settings.pass_env)]
    tables.append({"TOKEN": settings.token or "", "URL": settings.database or ""})
    for agent in settings.agents.values():
        tables += [agent.env, environment.passed(agent.pass_env)]
        tables += [server.env | {"URL": server.url or ""} for server in agent.mcp.values()]
    tables += [{"URL": repo.url} for repo in settings.repos.values()]
    return [value for table in tables for value in _secret_values(table) if value]


def learn_variables(secrets: Redactor, variables: Mapping[str, str]) -> None:
    """Teaches a redactor the values with secret names, and the passwords in any URLs."""
    for value in _secret_values(variables):
        secrets.add(value)


def _secret_values(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        yield from _passwords_in_urls(value)
        is_path = value.startswith("/") and os.path.exists(value)
        if SECRET_NAME.search(name) and not NAME_OF_A_SETTING.search(name) and not is_path:
            yield value.removeprefix("Bearer ")


def learn_document(secrets: Redactor, value: object, name: str = "") -> None:
    """Teaches a redactor the values with secret names in parsed JSON, such as an agent's login."""
    if isinstance(value, str):
        learn_variables(secrets, {name: value})
    elif isinstance(value, dict):
        for key, item in value.items():
            learn_document(secrets, item, key)


def read_secrets(secrets: Redactor, wanted: Mapping[str, Secret]) -> dict[str, str]:
    """Returns a repository's secrets by variable, and teaches them to the redactor.

    They are read at each use, so that a file can be replaced while the supervisor runs.
    """
    values = {}
    for name, secret in wanted.items():
        try:
            text = read_secret(secret.file, f"The secret {name}")
        except InputError as error:
            raise AttemptError(ErrorKind.SECRET_MISSING, str(error)) from error
        # OpenSSH refuses a key that lacks its last line end.
        values[name] = f"{text}\n" if "\n" in text else text
        for value in (text, *_passwords_in_urls(text)):
            secrets.add(value)
    return values


def _passwords_in_urls(text: str) -> Iterator[str]:
    """Yields each password, as written and decoded. A long user name over HTTP is a token."""
    for scheme, user, password in URL_LOGIN.findall(text) if "@" in text else ():
        is_token = scheme.startswith("http") and len(user) >= SHORTEST_TOKEN_AS_USER
        for secret in filter(None, [password, user] if is_token else [password]):
            yield from (secret, unquote(secret))
