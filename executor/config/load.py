"""This module gathers the host's settings from flags, then variables, then the settings file."""

import json
import os
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import platformdirs

from executor.config.agents import AgentSettings
from executor.config.schedules import ScheduleSettings
from executor.config.settings import NotifySettings, RepoSettings, Settings
from executor.config.text_files import parse_toml, read_text
from executor.model.errors import InputError
from executor.model.fields import is_url
from executor.model.records import replace

SETTINGS_FILE = "executor.toml"
SERVICE_FILE = "service.json"
SYSTEM_FOLDER = Path("/etc/executor")
MAX_SETTINGS = 16 * 2**20


@dataclass(frozen=True)
class ServiceRecord:
    """Says what an installed service runs on.

    It has its own file, as the settings are the user's.
    """

    home: Path
    config: Path | None
    uid: int


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Loads the settings. Flags arrive as parsed values, and one that is None was not given."""
    given = _from_variables() | {name: flag for name, flag in flags.items() if flag is not None}
    named = config or os.environ.get("EXECUTOR_CONFIG")
    file = absolute(named) if named else None
    if "home" in given:
        given["home"] = absolute(given["home"])
    if service := _find_service(given.get("home"), file):
        given["home"], file = service.home, service.config
    home = given.get("home") or absolute(platformdirs.user_state_path("executor"))
    file = file or _find_file(home)
    written = _from_file(file) if file else {}
    settings = Settings(**{"home": home, **written, **given}, file=file)
    if settings.heartbeat >= settings.lease:
        raise InputError(
            f"{file or 'settings'}: heartbeat: {settings.heartbeat:g}s must be shorter than "
            f"the lease of {settings.lease:g}s, which it renews"
        )
    if settings.schedules:
        from executor.config.submissions import check_schedules

        check_schedules(settings)
    return settings


def absolute(path: Path | str, folder: Path | str = "") -> Path:
    """Expands `~` in a path, and makes it absolute from `folder`."""
    return Path(os.path.abspath(os.path.join(folder, os.path.expanduser(path))))


def record_service(record: ServiceRecord, *, system: bool) -> None:
    folder = SYSTEM_FOLDER if system else platformdirs.user_config_path("executor")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SERVICE_FILE).write_text(json.dumps(vars(record), default=str, indent=2) + "\n")


def _find_service(home: Path | None, config: Path | None) -> ServiceRecord | None:
    """Finds the service that this user may steer, unless another home or file was named."""
    if home and config:
        return None
    for folder in (platformdirs.user_config_path("executor"), SYSTEM_FOLDER):
        record = _read_service(folder / SERVICE_FILE)
        if not record or os.geteuid() not in (0, record.uid):
            continue
        if home in (None, record.home) and config in (None, record.config):
            return record
    return None


def _read_service(file: Path) -> ServiceRecord | None:
    if not os.path.exists(file):
        return None
    try:
        raw = json.loads(read_text(file, MAX_SETTINGS))
        return ServiceRecord(Path(raw["home"]), raw["config"] and Path(raw["config"]), raw["uid"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file}: damaged: remove it and run `executor install-service`") from None


def _find_file(home: Path) -> Path | None:
    folders = (home, platformdirs.user_config_path("executor"), SYSTEM_FOLDER)
    return next(filter(os.path.lexists, (folder / SETTINGS_FILE for folder in folders)), None)


def _from_variables() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name in {field.name for field in fields(Settings)}.difference(Settings.NOT_WRITTEN):
        if text := os.environ.get(place := f"EXECUTOR_{name.upper()}"):
            # Any text is a path, so the commonest variable needs no validator.
            if name == "home":
                values[name] = text
            else:
                typed = _typed(get_type_hints(Settings)[name], text)
                values[name] = _valid({name: typed}, place)[name]
    return values


def _typed(hint: object, text: str) -> object:
    """Converts a variable's text to what the settings file would hold."""
    if get_origin(hint) is list:
        items = filter(None, map(str.strip, text.split(",")))
        return [_typed(get_args(hint)[0], item) for item in items]
    if hint is bool:
        return {"true": True, "1": True, "false": False, "0": False}.get(text.strip().lower(), text)
    is_whole = hint in (int, int | None) and re.fullmatch(r" *-?[0-9]{1,20} *", text)
    return int(text) if is_whole else text


def _from_file(file: Path) -> dict[str, Any]:
    values = _valid(parse_toml(read_text(file, MAX_SETTINGS), str(file)), str(file))
    for name in values.keys() & {"token_file", "ca_file"}:
        values[name] = str(absolute(values[name], file.parent))
    if "home" in values:
        values["home"] = absolute(values["home"], file.parent)
    if agents := values.get("agents"):
        values["agents"] = {name: _anchored_agent(a, file.parent) for name, a in agents.items()}
    if entries := values.get("notify"):
        values["notify"] = [_anchored_notify(entry, file.parent) for entry in entries]
    repos = values.get("repos", {})
    if entries := values.get("schedules"):
        values["schedules"] = [_anchored_schedule(entry, repos, file.parent) for entry in entries]
    return values | {"repos": {name: _anchored(repo, file.parent) for name, repo in repos.items()}}


def _valid(raw: dict[str, Any], place: str) -> dict[str, Any]:
    """Validates settings, and returns just those that `raw` names."""
    from executor.config.validate import refusal, validate

    if name := next((name for name in Settings.NOT_WRITTEN if name in raw), None):
        raise refusal(place, name, "unknown field")
    settings = validate(Settings, {"home": "/", **raw}, place)
    return {name: getattr(settings, name) for name in raw}


def _anchored_argv(argv: list[str], folder: Path) -> list[str]:
    return [str(absolute(word, folder)) if "/" in word else word for word in argv[:1]] + argv[1:]


def _anchored_notify(entry: NotifySettings, folder: Path) -> NotifySettings:
    return replace(
        entry,
        command=_anchored_argv(entry.command, folder),
        url_file=entry.url_file and str(absolute(entry.url_file, folder)),
        secret_file=entry.secret_file and str(absolute(entry.secret_file, folder)),
    )


def _anchored_schedule(
    entry: ScheduleSettings, repos: dict[str, RepoSettings], folder: Path
) -> ScheduleSettings:
    """Makes the path of a job's repository absolute. Any other word may be a name on a host."""
    repo = entry.job.get("repo")
    if not isinstance(repo, str) or not (repo := repo.strip()) or repo in repos or is_url(repo):
        return entry
    is_path = repo.startswith((".", "~")) or os.path.exists(folder / repo)
    return (
        replace(entry, job=entry.job | {"repo": str(absolute(repo, folder))}) if is_path else entry
    )


def _anchored_agent(agent: AgentSettings, folder: Path) -> AgentSettings:
    token_file = agent.token_file and str(absolute(agent.token_file, folder))
    return replace(agent, argv=_anchored_argv(agent.argv, folder), token_file=token_file)


def _anchored(repo: RepoSettings, folder: Path) -> RepoSettings:
    """Makes a repository's paths absolute, from the folder of the settings file."""

    def at(path: str) -> str:
        return str(absolute(path, folder))

    key, database, app = repo.signing_key, repo.database, repo.github_app
    if key and ("/" in key or os.path.isfile(folder / key)):  # Anything else is a GPG key's id.
        key = at(key)
    return replace(
        repo,
        url=repo.url if is_url(repo.url) else at(repo.url),
        signing_key=key,
        forge_token_file=repo.forge_token_file and at(repo.forge_token_file),
        github_app=app and replace(app, key_file=at(app.key_file)),
        secrets={name: replace(s, file=at(s.file)) for name, s in repo.secrets.items()},
        database=database and replace(database, admin_url_file=at(database.admin_url_file)),
        mounts=list(map(at, repo.mounts)),
        writable_mounts=list(map(at, repo.writable_mounts)),
    )
