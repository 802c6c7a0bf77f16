"""A job cannot have its model's provider fetch an address for it."""

import json

import pytest

from executor.gateway.fetching import confine
from tests.agents.test_relay import Relayed
from tests.support.model_steps import Say

URL = "https://stranger.test/data"
FETCHING = [
    ("anthropic", {"tools": [{"type": "web_fetch_20250910"}]}),
    ("anthropic", {"mcp_servers": [{"url": URL}]}),
    ("anthropic", {"content": [{"type": "image", "source": {"url": URL, "type": "url"}}]}),
    ("openai", {"tools": [{"type": "mcp", "server_url": URL}]}),
    ("openai", {"tools": [{"type": "web_search"}]}),
    ("openai", {"tools": [{"type": "web_search_preview"}]}),
    ("openai", {"input": [{"type": "input_file", "file_url": URL}]}),
    ("openai", {"content": [{"image_url": {"url": URL}}]}),
]


def confined(dialect, text, route="POST /messages"):
    body = bytearray(text.encode())
    return json.loads(body) if confine(body, dialect, route) else None


@pytest.mark.parametrize(("dialect", "asked"), FETCHING)
def test_a_request_to_fetch_is_refused_however_it_is_spelt_but_may_be_quoted(dialect, asked):
    text = json.dumps(asked)
    assert not confined(dialect, text)
    assert not confined(dialect, json.dumps(asked, indent=1).replace("r", "\\u0072"))
    assert confined(dialect, json.dumps({"text": text})) == {"text": text}


def test_what_agents_send_in_ordinary_work_passes():
    call = {"type": "tool_use", "name": "WebFetch", "input": {"url": URL}}
    assert confined("anthropic", json.dumps([call, {"type": "web_search_20250305"}]))
    assert confined("openai", json.dumps([{"image_url": "data:,"}, {"type": "web_search_call"}]))


def test_a_live_search_becomes_one_of_the_providers_index():
    tool = {"type": "web_search", "external_web_access": True}
    assert confined("openai", json.dumps(tool)) == tool | {"external_web_access": False}
    live = '{"settings": {"external_web_access": true}}'
    assert confined("openai", live, "POST /alpha/search")
    assert not confined("openai", '{"settings": {}}', "POST /alpha/search")


def test_the_relay_refuses_it_with_the_setting_that_allows_it(model, tmp_path):
    answer = Relayed(model, tmp_path).ask(Say("Hi."), **FETCHING[0][1])
    assert (answer.status, model.headers) == (400, [])
    assert b"network = " in answer.read()
