"""Made-up logins for the real agents."""

import base64
import json
import time
from datetime import UTC, datetime

REFRESH = "made-up-refresh-token"
LOGIN_FILES = {"claude": ".claude/.credentials.json", "codex": ".codex/auth.json"}


def configure_without_key(jobs, kind, name, env=None, **settings):
    """With a subscription, both would call their makers. The proxy is ours, and refuses."""
    env = {"HTTPS_PROXY": jobs.model.url, "NO_PROXY": "127.0.0.1", **(env or {})}
    if kind == "claude":
        jobs.configure(name, env={"ANTHROPIC_API_KEY": None, **env}, **settings)
    else:
        jobs.plain(name, f'-cchatgpt_base_url="{jobs.model.url}"', env=env, **settings)


def jwt(**claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().strip('=')}.c2ln"


def log_in(host, kind, lifetime=86400):
    """Gives the file and its access token."""
    expires = int(time.time()) + lifetime
    token = jwt(exp=expires)
    account = {"accessToken": token, "refreshToken": REFRESH, "expiresAt": expires * 1000}
    tokens = {"id_token": jwt(), "access_token": token, "refresh_token": REFRESH, "account_id": "a"}
    stored = {
        "claude": {"claudeAiOauth": account | {"subscriptionType": "max"}},
        "codex": {"tokens": tokens, "last_refresh": datetime.now(UTC).isoformat()},
    }
    path = host.user_home / LOGIN_FILES[kind]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(stored[kind]))
    return path, token


def keys_heard(model):
    asked = (h for h in model.headers if "anthropic-version" in h or "event-stream" in h["accept"])
    return {h.get("x-api-key") or h["authorization"].removeprefix("Bearer ") for h in asked}
