"""Which of this host's values are secret, and which of them a program is given."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import msgspec

from executor.config.settings import Secret, Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.process import environment
from executor.secrets.redactor import Redactor

LARGEST_SECRET = 2**16
SECRET_NAME = re.compile(
    r"(?i)(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|AUTHORIZATION|COOKIE|KEY"
    r"|(^|_)(PASS|PAT|AUTH))S?(_|$)"
)
NAME_OF_A_SETTING = re.compile(r"(?i)_(FILE|PATH|DIR|URL|URI|ID|NAME|TYPE|MODE|SOCK|TOKENS)$")
URL_LOGIN = re.compile(r"(\w+)://([^/@\s:]*)(?::([^/\s]*))?@")
SHORTEST_TOKEN_AS_USER = 20

_worked_out: list[tuple[Settings, list[str]]] = []


def learn_host_secrets(secrets: Redactor, settings: Settings, repo: str | None) -> None:
    """What cannot be read now is reported by whatever needs it."""
    for value in (*secrets_in_settings(settings), *_passwords_in_urls(repo or "")):
        secrets.add(value)
    files = [settings.token_file, *(agent.token_file for agent in settings.agents.values())]
    if repo:
        files += (secret.file for secret in settings.repo(repo).secrets.values())
        files += (each.forge_token_file for each in settings.repos.values())
    for file in filter(None, files):
        with suppress(OSError, ValueError):
            secrets.add(_read(Path(file)))


def secrets_in_settings(settings: Settings) -> list[str]:
    """The same for every attempt, so the supervisor works it out before it forks."""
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
    for value in _secret_values(variables):
        secrets.add(value)


def _secret_values(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        yield from _passwords_in_urls(value)
        is_path = value.startswith("/") and os.path.exists(value)
        if SECRET_NAME.search(name) and not NAME_OF_A_SETTING.search(name) and not is_path:
            yield value.removeprefix("Bearer ")


def learn_login(secrets: Redactor, file: Path) -> None:
    """Learns the secret values in an agent's JSON login file."""
    with suppress(OSError, ValueError, RecursionError):
        for name, value in _named_strings(msgspec.json.decode(_read(file))):
            learn_variables(secrets, {name: value})


def read_secrets(secrets: Redactor, wanted: Mapping[str, Secret]) -> dict[str, str]:
    """Read at each use, so that a file can be replaced while the supervisor runs."""
    values = {}
    for name, secret in wanted.items():
        try:
            values[name] = _read(Path(secret.file))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            message = f"The secret {name} cannot be read from {secret.file}: {cause}."
            raise AttemptError(ErrorKind.SECRET_MISSING, message) from error
        secrets.add(values[name])
        for password in _passwords_in_urls(values[name]):
            secrets.add(password)
    return values


def _read(file: Path) -> str:
    # Opening a named pipe would otherwise wait for a writer.
    with open(file, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as held:
        content = held.read(LARGEST_SECRET + 1) or b""
    if len(content) > LARGEST_SECRET or b"\0" in content:
        raise ValueError(f"a variable holds at most {LARGEST_SECRET // 2**10} KiB, and no NUL")
    if not (text := os.fsdecode(content).removeprefix("\ufeff").rstrip("\r\n")):
        raise ValueError("it is empty")
    # OpenSSH refuses a key that lacks its last line end.
    return f"{text}\n" if "\n" in text else text


def _passwords_in_urls(text: str) -> Iterator[str]:
    for scheme, user, password in URL_LOGIN.findall(text) if "@" in text else ():
        is_token = scheme.startswith("http") and len(user) >= SHORTEST_TOKEN_AS_USER
        for secret in filter(None, [password, user * is_token]):
            yield from (secret, unquote(secret))


def _named_strings(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _named_strings(item, key)
