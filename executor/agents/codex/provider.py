"""This module finds the service that Codex would ask, and points it at the relay instead.

A provider is named by `-c` options in the agent's `argv`, or in the user's own config.toml. The
job's Codex reads none of the user's files, so it is given that part, less any secret.
"""

import base64
import json
import re
import time
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from executor.agents.adapter import LaunchRequest, Login
from executor.agents.clouds import AWS_KEY, AWS_LOGIN, AWS_VARIABLES, aws_region
from executor.agents.codex import KIND
from executor.agents.events import MALFORMED
from executor.agents.model_settings import read_users_settings
from executor.config.agents import AgentSettings
from executor.config.kinds import ModelApi
from executor.config.signing import Signing
from executor.gateway.model.routes import KEY_HEADERS
from executor.process import environment

CHATGPT = "https://chatgpt.com/backend-api"
ACCOUNT_CLAIM = "https://api.openai.com/auth"
BEDROCK = "amazon-bedrock"
HEADERS = "CODEX_PROVIDER_HEADERS"  # Carries a provider's own headers to the relay.
OF_VARIABLES = r"^model_providers\..+\.(env_key$|env_http_headers\.)"  # Settings that name one.
YEAR = 365 * 86400


def find_account(table: AgentSettings, given: dict[str, str], folder: Path) -> Login:
    """Returns the provider that Codex would use in a terminal, and the variables that it needs.

    An agent's table that gives a key or a base URL has chosen OpenAI's API for itself.
    """
    in_argv, names = _options_in(table.argv), {*table.env, *table.pass_env} & given.keys()
    has_chosen = table.token_file or names & {*KIND.key_variables, *KIND.url_variables}
    stored: dict[str, Any] = {}
    if name := in_argv.get("model_provider"):
        if not any(key.startswith(f"model_providers.{name}.") for key in in_argv):
            stored = _users_config(folder) | {"model_provider": name}
    elif not has_chosen and "--oss" not in table.argv:
        stored = _users_config(folder)
    name = name or stored.get("model_provider", "openai")
    settings: dict[str, Any] = {
        key: stored[key] for key in ("openai_base_url", "chatgpt_base_url") if key in stored
    }
    if name in ("openai", "executor"):
        return Login(variables=given, settings=settings)
    provider = dict(stored.get("model_providers", {}).get(name, {}))
    options = _flattened(f"model_providers.{name}", provider) | in_argv
    wanted = [str(value) for key, value in options.items() if re.search(OF_VARIABLES, key)]
    variables = environment.passed([*wanted, *(AWS_VARIABLES if name == BEDROCK else ())]) | given
    if name == BEDROCK:
        aws = f"model_providers.{name}.aws"
        chosen = {
            f"AWS_{key.upper()}": options.get(f"{aws}.{key}") for key in ("profile", "region")
        }
        variables |= {key: str(value) for key, value in chosen.items() if value}
        variables["AWS_REGION"] = aws_region(variables)
    key_command = _take_secrets(provider, variables) if table.relay else ()
    if stored:
        # Its model goes with it, as such a provider has names of its own for them.
        settings |= {key: stored[key] for key in ("model",) if key in stored}
        settings |= {
            "model_provider": name,
            "model_providers": {name: provider} if provider else {},
        }
    has_key = f"model_providers.{name}.env_key" in options
    return Login(
        variables=variables,
        settings=settings,
        key_command=key_command,
        provider=str(name),
        is_whole=has_key
        or name == BEDROCK
        or bool(stored and not provider.get("requires_openai_auth")),
    )


def apis_for(argv: Sequence[str], login: Login) -> list[ModelApi]:
    """Returns the services that Codex asks, or none for a built-in provider of local models."""
    options, (api,) = _options_of(argv, login.settings), KIND.apis
    if "--oss" in argv:
        return []
    api = api._replace(url=f"{CHATGPT}/codex" if login.token else api.url)
    api = api._replace(url=str(options.get("openai_base_url", api.url)))
    if own := _own_provider(options):
        if login.provider == BEDROCK:
            api = _bedrock(login)
        elif not options.keys() & {f"{own}.name", f"{own}.base_url"}:
            return []
        elif login.is_whole:  # Then no key of OpenAI's may go to this provider.
            api = KIND.apis[0]._replace(key_variables=(), takes_login=False)
        names = ("env_key", *(f"env_http_headers.{name.decode()}" for name in KEY_HEADERS))
        carriers = {f"{own}.{name}".lower() for name in names}
        keys = [str(value) for name, value in options.items() if name.lower() in carriers]
        api = api._replace(
            url=str(options.get(f"{own}.base_url", api.url)),
            url_variables=(),
            key_variables=(*keys, *api.key_variables),
            headers_variable=HEADERS,
        )
        if login.key_command:
            api = api._replace(signing=Signing("command", command=login.key_command))
    account = ModelApi("chatgpt", str(options.get("chatgpt_base_url", CHATGPT)))
    return [api, account] if login.token else [api]


def relay_options(request: LaunchRequest) -> list[str]:
    """Returns the options that replace the provider's base URLs with the relay's."""
    settings: dict[str, object] = {}
    own = _own_provider(_options_of(request.argv, request.provider_settings))
    if (url := request.base_urls.get("openai")) and own:
        settings = {f"{own}.base_url": url}
        if own != f"model_providers.{BEDROCK}":  # Codex lets little of that one be changed.
            settings[f"{own}.supports_websockets"] = False
    elif url:
        settings = {"model_provider": "executor"}
    if url := request.base_urls.get("chatgpt"):
        settings["chatgpt_base_url"] = url
    return [f"-c{name}={json.dumps(value)}" for name, value in settings.items()]


def job_settings(request: LaunchRequest) -> dict[str, Any]:
    """Returns the user's settings for the job, less a relayed URL, which may hold a password."""
    settings = dict(request.provider_settings)
    if not request.base_urls:
        return settings
    providers = settings.get("model_providers", {})
    relayed = {name: _without_urls(provider) for name, provider in providers.items()}
    return _without_urls(settings) | {"model_providers": relayed}


def _without_urls(table: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if not name.endswith("base_url")}


def _users_config(folder: Path) -> dict[str, Any]:
    stored = read_users_settings(folder / "config.toml", tomllib.loads)
    return {**stored, **stored.get("profiles", {}).get(stored.get("profile"), {})}


def _take_secrets(provider: dict[str, Any], variables: dict[str, str]) -> tuple[str, ...]:
    """Moves a provider's key and headers to variables for the relay. Returns its key's command."""
    if token := provider.pop("experimental_bearer_token", None):
        variables[provider.setdefault("env_key", "CODEX_PROVIDER_KEY")] = str(token)
    headers = dict(provider.pop("http_headers", {}))
    for header, name in provider.pop("env_http_headers", {}).items():
        if (
            value := variables.get(name)
            if name == provider.get("env_key")
            else variables.pop(name, "")
        ):
            headers[header] = value
    if headers:
        variables[HEADERS] = "".join(f"{header}: {value}\n" for header, value in headers.items())
    provider.pop("aws", None)
    auth = provider.pop("auth", None)
    return (auth["command"], *auth.get("args", ())) if auth else ()


def _bedrock(login: Login) -> ModelApi:
    region = login.variables["AWS_REGION"]
    url = f"https://bedrock-mantle.{region}.api.aws/openai/v1"
    api = ModelApi("openai", url, key_variables=(AWS_KEY,), takes_login=False, withheld=AWS_LOGIN)
    if login.variables.get(AWS_KEY):
        return api
    signing = Signing("aws", region=region, service="bedrock-mantle")
    return api._replace(signing=signing, inside={AWS_KEY: "placeholder"})


def masked(login: Login, placeholder: str) -> tuple[str, bytes]:
    """Returns an access token and a login file that name the account, and prove nothing.

    They look new, so that Codex never tries to renew them.
    """
    tokens = json.loads(login.file or b"")["tokens"]
    account = {ACCOUNT_CLAIM: claims_in(tokens["id_token"]).get(ACCOUNT_CLAIM, {})}
    claims = json.dumps(account | {"exp": int(time.time()) + YEAR}).encode()
    token = f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.{placeholder}"
    tokens |= {"id_token": token, "access_token": token}
    stored = {"tokens": tokens, "last_refresh": datetime.now(UTC).isoformat()}
    return token, json.dumps(stored).encode()


def claims_in(jwt: str) -> dict[str, Any]:
    """Returns what a token says of itself, which is nothing if it is not a JWT."""
    with suppress(*MALFORMED):
        return dict(json.loads(base64.urlsafe_b64decode(f"{jwt.split('.')[1]}==")))
    return {}


def _own_provider(options: Mapping[str, object]) -> str | None:
    name = options.get("model_provider", "openai")
    return None if name in ("openai", "executor") else f"model_providers.{name}"


def _options_of(argv: Sequence[str], settings: Mapping[str, Any]) -> dict[str, object]:
    stored = {k: v for name, value in settings.items() for k, v in _flattened(name, value).items()}
    return stored | _options_in(argv)


def _options_in(argv: Sequence[str]) -> dict[str, object]:
    """Returns the `-c` settings by their dotted names. A value that is no TOML is a text."""
    options: dict[str, object] = {}
    for before, word in pairwise(argv):
        is_joined = word.startswith(("-c", "--config="))
        if is_joined or before in ("-c", "--config"):
            setting = word.removeprefix("--config").removeprefix("-c").lstrip("=")
            name, _, text = (part.strip() for part in setting.partition("="))
            try:
                options |= _flattened(name, tomllib.loads(f"value = {text}")["value"])
            except tomllib.TOMLDecodeError:
                options[name] = text.strip("'\"")
    return options


def _flattened(name: str, value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        return {name: value}
    return {
        k: v for key, item in value.items() for k, v in _flattened(f"{name}.{key}", item).items()
    }
