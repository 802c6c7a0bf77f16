"""Settings that point the real agents, as `scripts/test` installs them, at a scripted model.

No program on PATH will do: that one may be logged in.
"""

import json
from pathlib import Path

from tests.support.programs import unavailable

INSTALLED = Path(__file__).parents[2] / ".tools/agents/node_modules/.bin"
KEY = "made-up-key-for-a-scripted-model"


def program(name):
    path = INSTALLED / name
    return str(path) if path.exists() else unavailable(f"{name}, which scripts/test gets by npm")


def claude(model, name="claude", env=None, **settings):
    """A table for `Host.configure`. None in `env` leaves a variable out."""
    env = {
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        **(env or {}),
    }
    return agent_table(name, **{"kind": "claude", "argv": [program("claude")], **settings}, env=env)


def codex(model, name="codex", env=None, **settings):
    provider = {
        "name": "scripted",
        "base_url": f"{model.url}/v1",
        "wire_api": "responses",
        "env_key": "OPENAI_API_KEY",
    }
    argv = [program("codex"), "-c", 'model_provider="scripted"']
    argv += ["-c", f"model_providers.scripted={toml(provider)}"]
    env = {"OPENAI_API_KEY": KEY, **(env or {})}
    return agent_table(name, **{"kind": "codex", "argv": argv, **settings}, env=env)


def agent_table(name, **settings):
    return f"[agents.{name}]\n" + "".join(f"{k} = {toml(v)}\n" for k, v in settings.items())


def toml(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(k)} = {toml(v)}" for k, v in value.items() if v is not None)
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
