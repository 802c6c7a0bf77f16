import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from executor.config.settings import Settings
from executor.model.errors import InputError
from executor.queue.http.line import Line
from executor.queue.protocol import QueueError
from tests.support.server import Server


@contextmanager
def stand_in(answer):
    """Gives its URL, and the Authorization header of each request."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            with suppress(OSError):
                answer(self.wfile)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def test_tls_is_verified_and_an_outage_passes(tmp_path, connect):
    authority, ca_file, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    with Server(tmp_path, options=["--tls-cert", pem, "--tls-key", pem]) as server:
        token = server.token("read")
        with pytest.raises(QueueError, match="certificate verify failed"):
            connect(server.url, token).jobs()
        queue = connect(server.url, token, ca_file=str(ca_file))
        assert queue.jobs() == []
        server.kill()
        with pytest.raises(QueueError, match="cannot be reached"):
            queue.jobs()
        server.start()
        assert queue.jobs() == []


@pytest.mark.parametrize("host", ["queue.invalid", "127.0.0.1.invalid", "localhost.invalid"])
def test_clear_text_to_another_machine_needs_leave(connect, host):
    """Opening a queue sends nothing."""
    with pytest.raises(InputError, match="allow_cleartext"):
        connect(f"http://{host}", "secret")
    assert connect(f"http://{host}", "secret", allow_cleartext=True)


def test_no_proxy_netrc_or_redirect_diverts_the_token(connect, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login name password word\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with stand_in(lambda out: None) as (elsewhere, diverted):
        monkeypatch.setenv("http_proxy", elsewhere)
        monkeypatch.setenv("no_proxy", "other.invalid")
        redirect = f"HTTP/1.0 307 Moved\r\nLocation: {elsewhere}\r\n\r\n".encode()
        with (
            stand_in(lambda out: out.write(redirect)) as (url, seen),
            pytest.raises(QueueError, match="redirect"),
        ):
            connect(url, "secret").counts()
    assert (seen, diverted) == (["Bearer secret"], [])


def test_an_answer_that_trickles_for_ever_is_given_up(tmp_path):
    over = threading.Event()

    def trickle(out):
        out.write(b"HTTP/1.0 200 OK\r\nEndless: ")
        while not over.wait(0.02):
            out.write(b"x")

    with stand_in(trickle) as (url, _):
        try:
            with pytest.raises(QueueError, match="cannot be reached"):
                Line(Settings(home=tmp_path, queue=url, token="t")).call("/counts", deadline=0.3)
        finally:
            over.set()
