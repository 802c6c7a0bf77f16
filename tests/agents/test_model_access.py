"""What an agent is given in place of its keys, and which service gets each real one."""

import pytest

from executor.agents.installed import Agent
from executor.agents.model_access import LOGIN_FILE, ModelAccess
from executor.model.errors import AttemptError
from tests.support.agents import agent_table
from tests.support.logins import log_in

KEY = "made-up-key-0123456789"
OWN = '-cmodel_providers.own={name="own",base_url="https://own.invalid/v1",env_key="OWN_KEY"}'


@pytest.fixture
def access(host, monkeypatch):
    monkeypatch.setattr("os.environ", dict(host.env))

    def make(kind, **settings):
        host.configure(agent_table(kind, **settings))
        agent = Agent(kind, host.settings)
        return ModelAccess(agent, agent.login(), 1)

    return make


def routes(access):
    return [(each.url, list(each.placeholders)) for each in access.endpoints]


@pytest.mark.parametrize("start", ["sk-ant-api03-", "sk-ant-oat01-", "sk-"])
def test_a_placeholder_looks_like_its_kind_of_key(access, start):
    made = access("claude", env={"ANTHROPIC_API_KEY": start + KEY})
    assert made.login.variables["ANTHROPIC_API_KEY"].startswith(f"{start}placeholder-")
    assert routes(made) == [("https://api.anthropic.com", ["ANTHROPIC_API_KEY"])]


def test_a_gateways_token_headers_and_password_all_stay_outside(access):
    env = {
        "ANTHROPIC_BASE_URL": f"https://me:{KEY}@gateway.invalid/claude/",
        "ANTHROPIC_AUTH_TOKEN": KEY,
        "ANTHROPIC_CUSTOM_HEADERS": f"X-Team: a\nX-Token: {KEY}",
        "THE_SAME_AGAIN": KEY,
    }
    made = access("claude", env=env)
    assert KEY not in repr(made.login)
    assert made.login.variables["ANTHROPIC_BASE_URL"].endswith("/claude")
    assert made.endpoints[0].headers == {"X-Team": "a", "X-Token": KEY}


def test_a_chatgpt_login_goes_to_chatgpt_and_never_to_a_provider_with_its_own_key(access, host):
    _, token = log_in(host, "codex")
    assert routes(access("codex"))[0] == ("https://chatgpt.com/backend-api/codex", [LOGIN_FILE])
    own = access("codex", argv=["codex", "-c", "model_provider=own", OWN], env={"OWN_KEY": KEY})
    assert routes(own)[0] == ("https://own.invalid/v1", ["OWN_KEY"])
    assert token not in repr(own.login)


def test_an_agent_on_another_service_is_not_given_its_makers_login(access, host):
    _, token = log_in(host, "claude")
    made = access("claude", env={"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"})
    assert routes(made) == [("https://bedrock-runtime.eu-west-1.amazonaws.com", [])]
    assert token not in repr(made.login)


def test_a_login_that_is_being_rewritten_keeps_its_last_key(access, host):
    path, token = log_in(host, "claude")
    made = access("claude")
    path.write_text("{")
    assert made.read_keys() == {"CLAUDE_CODE_OAUTH_TOKEN": token}


@pytest.mark.parametrize("url", ["gateway.invalid", "ftp://a", "http://a:port", "http://a..b"])
def test_a_base_url_that_is_none_is_refused_by_its_name(access, url):
    with pytest.raises(AttemptError, match="ANTHROPIC_BASE_URL of claude must be an http"):
        access("claude", env={"ANTHROPIC_BASE_URL": url})
