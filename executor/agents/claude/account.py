"""This module works out which service Claude Code would ask in a terminal, and with which key.

The user chooses that by variables, in the environment or in their own settings.json. An agent's
table that gives a key or names a cloud has chosen for itself, and takes neither choice.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from executor.agents.adapter import UNSET, Login
from executor.agents.claude import CLOUDS, KIND
from executor.agents.clouds import AWS_KEY, AWS_LOGIN, AWS_VARIABLES, aws_region, checked_name
from executor.agents.events import MALFORMED
from executor.agents.model_settings import read_users_settings
from executor.config.agents import AgentSettings
from executor.config.kinds import ANTHROPIC, ModelApi
from executor.config.signing import Signing
from executor.gateway.model.routes import vertex_host

GOOGLE_PROJECT = ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT")
GOOGLE_LOGIN = ("GOOGLE_APPLICATION_CREDENTIALS",)
FOUNDRY_KEYS = ("ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN")
# The variables of each cloud, beyond those that have its name.
OF_A_CLOUD = {
    **dict.fromkeys(("BEDROCK", "ANTHROPIC_AWS", "MANTLE"), AWS_VARIABLES),
    "VERTEX": (*GOOGLE_PROJECT, "CLOUD_ML_REGION", r"VERTEX_REGION_\w+"),
}
CHOICES = (*KIND.key_variables, *KIND.choice_variables)
# A gateway or a cloud may need these to take a request at all.
OF_ANY_SERVICE = (
    *CHOICES,
    *("ANTHROPIC_BASE_URL", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_BETAS"),
    r"ANTHROPIC_(DEFAULT_\w+_|SMALL_FAST_)?MODEL",
    *("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "DISABLE_PROMPT_CACHING"),
)
HELPER_CARRIERS = (("authorization", "Bearer {}"), ("x-api-key", "{}"))


def find(settings: AgentSettings, given: dict[str, str], folder: Path) -> Login:
    """Returns the agent's variables: those `given`, and the user's for the service in use."""
    in_table = {name for name in (*settings.env, *settings.pass_env) if given.get(name)}
    has_chosen = bool(settings.token_file or in_table.intersection(CHOICES))
    is_own = has_chosen or "ANTHROPIC_BASE_URL" in in_table
    stored = {} if is_own else read_users_settings(folder / "settings.json", json.loads)
    env = stored["env"] if isinstance(stored.get("env"), dict) else {}
    users = {name: str(value) for name, value in env.items()}
    known = {**os.environ, **given, **users, **settings.env}
    variables = {} if has_chosen else _named(known, *OF_ANY_SERVICE)
    if cloud := cloud_in(variables | given):
        name = cloud.removeprefix("ANTHROPIC_")
        names = rf"ANTHROPIC_(BEDROCK_)?{name}_\w+", f"CLAUDE_CODE_SKIP_{cloud}_AUTH"
        variables |= _named(known, *names, *OF_A_CLOUD.get(cloud, ()))
        variables |= _named(users | settings.env, *AWS_LOGIN, *GOOGLE_LOGIN)
    variables = given | variables
    if cloud == "BEDROCK":
        variables["AWS_REGION"] = aws_region(variables)
    has_key = any(map(variables.get, ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")))
    helper = None if has_key else stored.get("apiKeyHelper")
    return Login(
        variables=variables,
        key_command=("/bin/sh", "-c", str(helper)) if helper else (),
        is_whole=bool(cloud or helper or any(map(variables.get, ANTHROPIC.key_variables))),
        provider=cloud and cloud.replace("_", " ").title(),
    )


def cloud_in(variables: Mapping[str, str]) -> str | None:
    """Returns the cloud that the variables switch on, if any."""
    return next((name for name in CLOUDS if _is_on(variables, f"CLAUDE_CODE_USE_{name}")), None)


def apis_for(login: Login) -> list[ModelApi]:
    """Returns the service that Claude asks, or none for a cloud that the relay cannot serve."""
    variables, (api,) = login.variables, KIND.apis
    if login.key_command:
        signing = Signing("command", command=login.key_command, carriers=HELPER_CARRIERS)
        api = api._replace(signing=signing, inside={"ANTHROPIC_AUTH_TOKEN": "placeholder"})
    if not (cloud := cloud_in(variables)):
        return [api]
    url_variable, skip = f"ANTHROPIC_{cloud}_BASE_URL", f"CLAUDE_CODE_SKIP_{cloud}_AUTH"
    api = api._replace(url_variables=(url_variable,), key_variables=("ANTHROPIC_AUTH_TOKEN",))
    if cloud == "BEDROCK" and not _is_on(variables, "CLAUDE_CODE_USE_MANTLE"):
        region = variables["AWS_REGION"]
        api = api._replace(
            dialect="bedrock",
            url=f"https://bedrock-runtime.{region}.amazonaws.com",
            key_variables=(*api.key_variables, AWS_KEY),
            withheld=AWS_LOGIN,
        )
        signing = Signing("aws", region=region, service="bedrock")
    elif cloud == "VERTEX":
        host = vertex_host(checked_name(variables.get("CLOUD_ML_REGION") or "us-east5"))
        api = api._replace(dialect="vertex", url=f"https://{host}/v1", withheld=GOOGLE_LOGIN)
        signing = Signing("google")
    elif cloud == "FOUNDRY" and any(map(variables.get, (*FOUNDRY_KEYS, skip))):
        resource = variables.get("ANTHROPIC_FOUNDRY_RESOURCE", "")
        resource = resource if variables.get(url_variable) else checked_name(resource)
        url, keys = f"https://{resource}.services.ai.azure.com/anthropic", FOUNDRY_KEYS
        withheld = ("ANTHROPIC_FOUNDRY_RESOURCE",)
        return [api._replace(url=url, key_variables=(*api.key_variables, *keys), withheld=withheld)]
    else:
        return []
    if _is_on(variables, skip) or (signing.way == "aws" and variables.get(AWS_KEY)):
        return [api]
    return [api._replace(signing=signing, inside={skip: "1"})]


def owner_of_login(folder: Path) -> str:
    """Returns the address with which the user logged in, if Claude has noted it."""
    for path in (folder / ".claude.json", folder.with_name(".claude.json")):
        with suppress(OSError, *MALFORMED):
            return str(json.loads(path.read_bytes())["oauthAccount"]["emailAddress"])
    return ""


def _named(variables: Mapping[str, str], *patterns: str) -> dict[str, str]:
    matches = re.compile("|".join(patterns)).fullmatch
    return {name: value for name, value in variables.items() if matches(name)}


def _is_on(variables: Mapping[str, str], name: str) -> bool:
    return variables.get(name, "").lower() not in UNSET
