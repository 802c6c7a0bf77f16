"""Finding a forge, and surviving one that misbehaves."""

import threading
from contextlib import ExitStack

import pytest

from executor.config.home import Home
from executor.config.settings import RepoSettings
from executor.forge import open_forge
from executor.forge.address import Address, locate
from executor.forge.api import Api
from executor.model.errors import AttemptError, ErrorKind
from tests.support.github_loopback import Answer, Loopback


@pytest.fixture
def serve():
    with ExitStack() as servers:
        yield lambda answer: servers.enter_context(Loopback(answer))


@pytest.fixture
def api(tmp_path, monkeypatch):
    monkeypatch.setattr("executor.forge.api.RETRY_PAUSES", (0, 0))
    (token := tmp_path / "token").write_text("s3cret\n")
    return lambda server, **more: Api(f"{server.url}/r", str(token), Home(tmp_path), **more)


def failure(call, *args):
    with pytest.raises(AttemptError) as caught:
        call(*args)
    return caught.value


@pytest.mark.parametrize(
    ("url", "forge_url", "site"),
    [
        ("https://me:pw@host.test/o/n.git/", None, "https://host.test"),
        ("git@host.test:o/n.git", None, "https://host.test"),
        ("ssh://git@host.test:2222/o/n", None, "https://host.test"),
        ("http://[::1]:3000/a/b/o/n.git", None, "http://[::1]:3000/a/b"),
        ("alias:o/n.git", "https://web.test/git/", "https://web.test/git"),
        ("alias:o/n.git", "https://web.test/api/v3", "https://web.test"),
        ("alias:o/n.git", "https://web.test/a/b/o/n", "https://web.test/a/b"),
        ("https://host.test/a/b/o/n", "https://web.test/a/b", "https://web.test/a/b"),
        ("/srv/mirror/x.git", "http://web.test:81/o/n", "http://web.test:81"),
    ],
)
def test_the_repository_is_known_from_its_urls(url, forge_url, site):
    assert locate(RepoSettings(url=url, forge_url=forge_url)) == Address(site, "o", "n")


@pytest.mark.parametrize("forge_url", [None, "https://web.test", "web.test/o/n", "http://w:x/o/n"])
def test_urls_that_name_no_repository_are_refused(forge_url):
    assert "forge_url" in str(failure(locate, RepoSettings(url="/srv/o/n", forge_url=forge_url)))


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nSlow: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_a_server_that_drips_bytes_meets_the_deadline(serve, api, start):
    over = threading.Event()

    def drip(request):
        request.wfile.write(start)
        while not over.wait(0.01):
            request.wfile.write(b"x")

    error = failure(api(serve(drip), deadline=0.2).get, "")
    over.set()
    assert error.kind is ErrorKind.FORGE_UNAVAILABLE


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Answer(body=b" " * 2000), "too large"),
        (Answer(body=b"<html>"), "not JSON"),
        (Answer(body=[]), "makes no sense"),
        (Answer(body=b"{", headers={"Content-Length": 9}), "IncompleteRead"),
        (Answer(302, headers={"Location": "/again"}), "without end"),
    ],
)
def test_an_unusable_reply_is_the_forges_fault(serve, api, tmp_path, monkeypatch, answer, words):
    monkeypatch.setattr("executor.forge.api.MAX_BODY", 1000)
    url, token = f"{serve(lambda _: answer).url}/o/n", str(tmp_path / "token")
    repo = RepoSettings(url=url, forge="github", forge_token_file=token)
    error = failure(open_forge(repo, Home(tmp_path)).pull, 1)
    assert error.kind is ErrorKind.FORGE_UNAVAILABLE
    assert words in error.message


@pytest.mark.parametrize("answer", [Answer(502), None])
@pytest.mark.parametrize(("method", "tries"), [("GET", 3), ("POST", 1), ("PUT", 1)])
def test_only_what_is_safe_is_repeated(serve, api, answer, method, tries):
    server = serve(lambda _: answer)
    assert failure(api(server).send, method, "").kind is ErrorKind.FORGE_UNAVAILABLE
    assert len(server.requests) == tries


def test_neither_a_link_nor_a_redirect_leads_to_another_server(serve, api):
    other = serve(lambda _: Answer(body=[]))
    answers = {
        "/r/list": Answer(body=[1], headers={"Link": f'<{other.url}/x?page=2>; rel="next"'}),
        "/r/list?page=2": Answer(body=[2]),
        "/r/renamed": Answer(301, headers={"Location": "/r/list"}),
        "/r/away": Answer(302, headers={"Location": other.url}),
    }
    client = api(serve(lambda request: answers[request.path]))
    assert list(client.pages("/list")) == [1, 2]
    assert client.get("/renamed") == [1]
    assert failure(client.get, "/away").kind is ErrorKind.FORGE_REFUSED
    assert other.requests == []


def test_a_proxy_is_used_and_netrc_is_not(serve, api, tmp_path, monkeypatch):
    server, proxy = serve(lambda _: None), serve(lambda _: Answer(body=1))
    (tmp_path / "netrc").write_text("default login person password theirs\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert api(server).get("") == 1
    assert proxy.requests[0].headers["Authorization"] == "Bearer s3cret"


def test_a_malformed_token_is_neither_sent_nor_shown(serve, api, tmp_path):
    server = serve(lambda _: Answer())
    (tmp_path / "token").write_text("s3cret\nand more")
    assert "s3cret" not in failure(api(server).get, "").message
    assert server.requests == []


def test_a_missing_permission_is_no_rate_limit_but_the_last_request_is(serve, api):
    last = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "9" * 12}
    answers = [Answer(403, {"message": "No"}), Answer(body=1, headers=last)]
    client = api(serve(lambda _: answers.pop(0)))
    assert failure(client.get, "").kind is ErrorKind.FORGE_REFUSED
    assert client.get("") == 1
    assert failure(client.get, "").kind is ErrorKind.FORGE_RATE_LIMITED
