"""The relay alone, between a plain HTTP client and the scripted model."""

import http.client
import json
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from executor.agents.state import AgentState
from executor.config.agents import Prices
from executor.config.home import Home
from executor.gateway.model import relay as relay_module
from executor.gateway.model.meter import Meter, Spent, Stopped, Terms, Unpriced
from executor.gateway.model.prices import cost_of, list_price
from executor.gateway.model.relay import Relay
from executor.gateway.model.routes import ROUTES, Endpoint, find_route
from executor.gateway.model.usage import Tokens, UsageReader
from tests.support.model_dialects import frame, messages
from tests.support.model_steps import Raw, Say
from tests.support.waiting import until

KEY, PLACEHOLDER = "made-up-key-0123456789", "placeholder-abc"
PRICES = Prices(input=2, output=20)
ANSWER_COST = 0.003


class Relayed:
    def __init__(self, model, folder, url=None, **terms):
        self.model, self.news, self.keys = model, [], {"KEY": KEY}
        self.day = AgentState(Home(folder), "a")
        common = {"url": url or model.url, "placeholders": {"KEY": PLACEHOLDER}}
        endpoints = [Endpoint(prefix=f"/{d}", dialect=d, **common) for d in ("anthropic", "openai")]
        meter = Meter(Terms(**{"prices": PRICES, **terms}), self.day, self.news.append)
        self._relay = Relay(endpoints, lambda: self.keys, meter, self._connect)

    def _connect(self, *address, tls):
        assert address == self.model.server_address
        return socket.create_connection(self.model.server_address)

    def open(self):
        ours, theirs = socket.socketpair()

        def serve():
            with theirs:
                self._relay.serve(theirs)

        threading.Thread(target=serve, daemon=True).start()
        ours.settimeout(30)
        return ours

    def ask(self, *steps, path="/anthropic/v1/messages", headers=None, **fields):
        body = {"model": "m", "stream": True, "text": self.model.script(*steps).marker, **fields}
        client = http.client.HTTPConnection("relay")
        client.sock = self.open()
        headers = {"x-api-key": PLACEHOLDER, **(headers or {})}
        client.request("POST", path, json.dumps(body), headers)
        return client.getresponse()

    @property
    def spent(self):
        return [news for news in self.news if isinstance(news, Spent)][-1]


@pytest.fixture
def relayed(model, tmp_path):
    return lambda **terms: Relayed(model, tmp_path, **terms)


def events(text="Hello."):
    return list(map(frame, messages(Say(text), {"model": "m"})))


def test_the_key_goes_only_in_a_keys_header_and_no_header_steers_it(relayed, model):
    headers = {"Host": "other.invalid", "X-Forwarded-Host": "other.invalid", "X-Note": PLACEHOLDER}
    relayed().ask(Say("Hi."), headers=headers).read()
    (heard,) = model.headers
    assert (heard["x-api-key"], heard["x-note"]) == (KEY, PLACEHOLDER)
    assert "other.invalid" not in str(heard)


@pytest.mark.parametrize(
    "path",
    [
        "/v1/messages",
        "/anthropic/v1/files",
        "/anthropic/v1/messages/batches",
        "/anthropic/v1/messages/../files",
        "/anthropic/v1/responses",
        "/anthropic//v1/messages",
        "http://other.invalid/anthropic/v1/messages",
    ],
)
def test_a_path_that_is_not_the_models_is_refused(relayed, model, path):
    answer = relayed().ask(Say("Hi."), path=path)
    assert (answer.status, model.paths) == (404, [])


@given(st.lists(st.sampled_from(["/p", "/base", "/v1", "/messages", "/..", "?", "#", "@", "%2f"])))
def test_no_target_leads_anywhere_but_to_a_listed_route(parts):
    endpoint = Endpoint(prefix="/p", url="https://model.invalid/base", dialect="anthropic")
    if route := find_route([endpoint], "POST", "/p/base" + "".join(parts)):
        assert route.name in ROUTES["anthropic"]
        assert route.target.partition("?")[0] in ("/base/messages", "/base/v1/messages")


def test_a_login_and_a_query_in_the_base_url_are_added_outside(relayed, model):
    url = model.url.replace("//", "//me:pass%40word@") + "/v1?api-version=1"
    relayed(url=url).ask(Say("Hi."), path="/openai/v1/responses?a=b").read()
    assert model.paths == ["/v1/responses?a=b&api-version=1"]
    assert model.headers[0]["authorization"] == "Basic bWU6cGFzc0B3b3Jk"


def test_a_redirect_is_neither_followed_nor_passed_on(relayed, model):
    answer = relayed().ask(Raw([], status=307, headers={"Location": f"{model.url}/v1/responses"}))
    assert (answer.status, answer.getheader("location"), len(model.paths)) == (502, None, 1)
    assert b"redirects" in answer.read()


def test_a_key_that_the_service_echoes_stays_outside(relayed):
    packed = zlib.compress(f"bad key {KEY}.".encode(), wbits=31)
    plain = Raw([f"bad key {KEY[:9]}", f"{KEY[9:]}."], status=401, headers={"X-Key": KEY})
    compressed = Raw([packed], status=401, headers={"X-Key": KEY, "Content-Encoding": "gzip"})
    for answer in map(relayed().ask, (plain, compressed)):
        assert (answer.read(), answer.getheader("x-key")) == (b"bad key [redacted].", "[redacted]")


@pytest.mark.parametrize("compressed", [False, True])
def test_each_event_arrives_before_the_next_is_sent_and_is_counted_first(relayed, compressed):
    relay, arrived, sent, pieces = relayed(), threading.Semaphore(0), events(), []
    packer = zlib.compressobj(wbits=31)
    for event in sent:
        packed = packer.compress(event.encode()) + packer.flush(zlib.Z_SYNC_FLUSH)
        pieces += packed if compressed else event, lambda: arrived.acquire(timeout=60)
    answer = relay.ask(Raw(pieces, headers={"Content-Encoding": "gzip"} if compressed else {}))
    for event in sent:
        assert answer.read(len(event)).decode() == event
        assert relay.spent.input_tokens == 1000
        arrived.release()
    assert relay.spent == Spent(1000, 50, ANSWER_COST)
    assert relay.day.spent_today() == pytest.approx(ANSWER_COST)


def test_an_answer_that_is_left_before_its_figures_is_estimated(relayed, model):
    relay, delta = relayed(), frame({"type": "response.output_text.delta", "delta": "x" * 4000})
    step = Raw([delta, model.closing.wait])
    with relay.ask(step, path="/openai/v1/responses", input="y" * 8000) as answer:
        answer.read(len(delta))
    assert relay.spent.output_tokens == 1000
    assert 2000 <= relay.spent.input_tokens < 2100


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_whose_sender_hangs_up_at_once_is_still_counted(relayed, model, stream):
    relay, has_left = relayed(), threading.Event()
    whole = json.dumps({"text": "x" * 500_000, "usage": {"input_tokens": 9, "output_tokens": 1}})
    script = model.script(lambda _: has_left.wait(30) and Raw([] if stream else [whole]))
    body = json.dumps({"stream": stream, "text": script.marker})
    with relay.open() as sock:
        head = f"POST /openai/v1/responses HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}"
        sock.sendall(f"{head}\r\n\r\n{body}".encode())
        until(lambda: script.requests)
    has_left.set()
    expected = (len(body) // 4, 0) if stream else (9, 1)
    until(lambda: relay.news and (relay.spent.input_tokens, relay.spent.output_tokens) == expected)


def test_requests_sent_at_once_pass_a_cap_by_one_answer_at_most(relayed, model):
    relay = relayed(budget=2.5 * ANSWER_COST)
    steps = [Say("Hi.")] * 12

    def status(step):
        answer = relay.ask(step)
        answer.read()
        return answer.status

    with ThreadPoolExecutor(len(steps)) as pool:
        assert sorted(pool.map(status, steps)) == [200] * 3 + [402] * 9
    assert relay.spent.cost == pytest.approx(3 * ANSWER_COST)
    assert relay.news[-1] == Stopped("job_cap", "m")


def test_requests_run_side_by_side_while_the_cap_has_room_for_all(relayed):
    relay, both = relayed(budget=100.0), threading.Barrier(2, timeout=30)
    answers = [relay.ask(Raw([both.wait, *events()])) for _ in range(2)]
    assert all(b"message_stop" in answer.read() for answer in answers)


def test_a_chat_stream_under_a_cap_is_counted_exactly_and_looks_as_it_was_asked_for(relayed):
    relay = relayed(budget=1.0)
    text = relay.ask(Say("Hi."), path="/openai/v1/chat/completions").read()
    assert b"Hi." in text
    assert b"prompt_tokens" not in text
    assert relay.spent == Spent(1000, 50, ANSWER_COST)


def test_a_model_with_no_price_is_never_free_under_a_cap(relayed, model):
    strict = relayed(prices=None, budget=1.0)
    assert strict.ask(Say("Hi.")).status == 402
    assert (strict.news[-1], model.paths) == (Stopped("no_price", "m"), [])
    lenient = relayed(prices=None, budget=1.0, may_guess_price=True)
    lenient.ask(Say("Hi.")).read()
    assert (lenient.news[0], lenient.spent.cost) == (Unpriced("m", True), 0.00625)


def test_a_request_that_could_not_be_counted_or_held_is_refused(relayed, model, monkeypatch):
    monkeypatch.setattr(relay_module, "LARGEST_REQUEST", 1000)
    monkeypatch.setattr(relay_module, "REQUEST_TIMEOUT", 0.5)
    relay = relayed()
    statuses = [relay.ask(**odd).status for odd in ({"background": True}, {"model": 1})]
    assert [*statuses, relay.ask(input="x" * 1000).status] == [400, 400, 413]
    with relay.open() as silent:
        assert silent.recv(1) == b""
    assert model.paths == []


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_no_damage_to_a_request_crashes_the_relay(relayed):
    relay = relayed(budget=1.0)
    whole = (
        b"POST /openai/v1/chat/completions?a HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer b\r\n"
        b'Content-Length: 42\r\n\r\n{"model":"m","stream":true,"max_tokens":1}'
    )

    @settings(max_examples=200, deadline=None, database=None)
    @given(st.integers(0, len(whole)), st.integers(0, 4), st.binary(max_size=4))
    def damage(at, length, noise):
        with relay.open() as sock, suppress(ConnectionResetError):
            sock.sendall(whole[:at] + noise + whole[at + length :])
            sock.shutdown(socket.SHUT_WR)
            assert sock.makefile("rb").read()[:9] in (b"", b"HTTP/1.1 ")

    damage()
    until(lambda: not relay._relay._held)


ANTHROPIC = {
    "input_tokens": 10,
    "cache_read_input_tokens": 200,
    "cache_creation_input_tokens": 90,
    "cache_creation": {"ephemeral_1h_input_tokens": 30},
}
RESPONSES = {
    "input_tokens": 300,
    "input_tokens_details": {"cached_tokens": 200},
    "output_tokens": 7,
}
CHAT = {
    "prompt_tokens": 300,
    "prompt_tokens_details": {"cached_tokens": 200},
    "completion_tokens": 7,
}
ANSWERS = [
    (
        frame({"type": "message_start", "message": {"usage": ANTHROPIC}})
        + frame({"type": "message_delta", "usage": {"output_tokens": 7, "input_tokens": None}}),
        Tokens(300, 7, 200, 90, 30),
    ),
    (
        json.dumps({"usage": ANTHROPIC | {"output_tokens": 7}}, indent=1),
        Tokens(300, 7, 200, 90, 30),
    ),
    (frame({"type": "response.incomplete", "response": {"usage": RESPONSES}}), Tokens(300, 7, 200)),
    (json.dumps({"usage": RESPONSES}), Tokens(300, 7, 200)),
    (frame({"choices": [], "usage": CHAT}) + "data: [DONE]\r\n\r\n", Tokens(300, 7, 200)),
    (json.dumps({"choices": [{"message": {}}], "usage": CHAT}), Tokens(300, 7, 200)),
    (frame({"type": "error", "error": {"type": "overloaded_error"}}), Tokens()),
]


@pytest.mark.parametrize(("answer", "tokens"), ANSWERS)
@settings(max_examples=20, deadline=None, database=None)
@given(size=st.integers(1, 400))
def test_each_kind_of_answer_is_counted_however_it_is_cut(answer, tokens, size):
    reader, data = UsageReader(4000), answer.encode()
    for at in range(0, len(data), size):
        reader.feed(data[at : at + size])
    assert reader.tokens == tokens


def test_published_prices_follow_the_cache_and_the_size_of_a_request():
    from genai_prices import Usage, calc_price

    tiers = list_price("gateway/claude-sonnet-4-5", "https://gateway.invalid", {})
    for taken in (1000, 300_000):
        cache = {"cache_read_tokens": 200, "cache_write_tokens": 90, "cache_write_1h_tokens": 30}
        usage = Usage(input_tokens=taken, output_tokens=7, web_searches=2, **cache)
        expected = float(calc_price(usage, "claude-sonnet-4-5").total_price)
        assert cost_of(Tokens(taken, 7, 200, 90, 30, 2), tiers) == pytest.approx(expected)
