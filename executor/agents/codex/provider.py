"""This module finds the service that Codex would ask, and points it at the relay instead.

The job's Codex reads none of the user's files, so a provider of the user's own can only be named
by `-c` options in the agent's `argv`.
"""

import base64
import json
import time
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

from executor.agents.adapter import Login
from executor.agents.codex import KIND
from executor.agents.events import MALFORMED
from executor.config.kinds import ModelApi
from executor.gateway.model.routes import KEY_HEADERS

CHATGPT = "https://chatgpt.com/backend-api"
ACCOUNT_CLAIM = "https://api.openai.com/auth"
YEAR = 365 * 86400


def apis_for(argv: Sequence[str], login: Login) -> list[ModelApi]:
    """Returns the services that Codex asks, or none for another of its built-in providers."""
    options, (api,) = _options_in(argv), KIND.apis
    if "--oss" in argv:
        return []
    api = api._replace(url=f"{CHATGPT}/codex" if login.token else api.url)
    api = api._replace(url=str(options.get("openai_base_url", api.url)))
    if own := _own_provider(options):
        if not options.keys() & {f"{own}.name", f"{own}.base_url"}:
            return []
        names = ("env_key", *(f"env_http_headers.{name.decode()}" for name in KEY_HEADERS))
        carriers = {f"{own}.{name}".lower() for name in names}
        keys = [str(value) for name, value in options.items() if name.lower() in carriers]
        if f"{own}.env_key" in options:  # Then no key of OpenAI's may go to this provider.
            api = KIND.apis[0]._replace(key_variables=(), takes_login=False)
        url = str(options.get(f"{own}.base_url", api.url))
        api = api._replace(url=url, url_variables=(), key_variables=(*keys, *api.key_variables))
    account = ModelApi("chatgpt", str(options.get("chatgpt_base_url", CHATGPT)))
    return [api, account] if login.token else [api]


def relay_options(argv: Sequence[str], base_urls: Mapping[str, str]) -> list[str]:
    """Returns the options that replace the base URLs in `argv` with the relay's."""
    settings: dict[str, object] = {}
    if (url := base_urls.get("openai")) and (own := _own_provider(_options_in(argv))):
        settings = {f"{own}.base_url": url, f"{own}.supports_websockets": False}
    elif url:
        settings = {"model_provider": "executor"}
    if url := base_urls.get("chatgpt"):
        settings["chatgpt_base_url"] = url
    return [f"-c{name}={json.dumps(value)}" for name, value in settings.items()]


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
