"""The part of the user's own login that a job may have.

A refresh token works once, so a job that used it would log the user out, and nothing that a worker
writes can be trusted to take its place. A job therefore gets only what expires by itself.
"""

import base64
import json
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any

MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True, kw_only=True)
class Login:
    variables: dict[str, str] = field(default_factory=dict)
    file: bytes | None = None  # Stands in for the agent's `login_file`.
    expires: float = inf  # Seconds since the epoch.


def claude_login(stored: dict[str, Any]) -> Login:
    account = stored["claudeAiOauth"]
    variables = {"CLAUDE_CODE_OAUTH_TOKEN": account["accessToken"].strip()}
    if plan := account.get("subscriptionType"):
        variables["CLAUDE_CODE_SUBSCRIPTION_TYPE"] = str(plan)
    return Login(variables=variables, expires=(account.get("expiresAt") or inf) / 1000)


def codex_login(stored: dict[str, Any]) -> Login:
    if not stored.get("tokens") or stored.get("auth_mode") == "apikey":
        return Login(variables={"CODEX_API_KEY": stored["OPENAI_API_KEY"].strip()})
    tokens = {
        name: stored["tokens"].get(name) for name in ("id_token", "access_token", "account_id")
    }
    lent = {"tokens": tokens | {"refresh_token": ""}, "last_refresh": stored.get("last_refresh")}
    return Login(file=json.dumps(lent).encode(), expires=_expiry_of(tokens["access_token"]))


def _expiry_of(jwt: str) -> float:
    with suppress(*MALFORMED):
        return float(json.loads(base64.urlsafe_b64decode(f"{jwt.split('.')[1]}=="))["exp"])
    return inf
