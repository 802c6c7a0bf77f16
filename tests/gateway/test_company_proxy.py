"""The gateway goes through the company's proxy, whose password no sandbox sees."""

import base64
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

PASSWORD = "made-up-pass"
LOGIN = "Basic " + base64.b64encode(f"me:{PASSWORD}@".encode()).decode()
SCRIPT = """
env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n'
curl -sS http://a.test/plain; curl -sS --proxytunnel http://a.test/tunnelled
curl -sS http://a.test/error; curl -sS -X TRACE http://a.test/
"""


class Proxy(BaseHTTPRequestHandler):
    """Answers for every server itself. Its error page quotes the request, as Squid's has."""

    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.server.asked.append((self.path, self.headers["Proxy-Authorization"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Proxy-Authorization"]))
        failed = self.path.endswith("error") or self.command == "TRACE"
        body = str(self.headers) if failed else f"answer to {self.path}\n"
        self.send_response(503 if self.path.endswith("error") else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_TRACE = do_GET

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("network", "scheme"), [("registries", "http"), ("registries", "https"), ("host", "http")]
)
def test_the_proxy_gets_its_password_and_the_job_does_not(sandboxed, network, scheme):
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.asked = []
        if scheme == "https":
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            authority.cert_pem.write_to_path(trusted := sandboxed.user_home / "ca.pem")
            sandboxed.env["REQUESTS_CA_BUNDLE"] = str(trusted)
            proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        url = f"{scheme}://me:{PASSWORD}%40@127.0.0.1:{proxy.server_port}"
        sandboxed.env |= dict.fromkeys(["HTTPS_PROXY", "http_proxy", "ALL_PROXY"], url)
        options = {"network": network, "allow_hosts": ["a.test"], "pass_env": ["ALL_PROXY"]}
        sandboxed.configure(sandbox="all", **options)
        job = sandboxed.finish(SCRIPT + f"env | grep -c {PASSWORD[:-1]}[s] | sed s/^/found:/")
        proxy.shutdown()

    log = sandboxed.log(job["id"])
    assert "answer to http://a.test/plain" in log and "answer to /tunnelled" in log, log
    assert "found:0" in log and PASSWORD not in log and LOGIN not in log
    assert proxy.asked == [
        ("http://a.test/plain", LOGIN),
        ("a.test:80", LOGIN),
        ("/tunnelled", None),
        ("http://a.test/error", LOGIN),
    ]


class RefusingProxy(Proxy):
    def do_CONNECT(self):
        self.send_error(int(self.path.rpartition(":")[2]))


def test_a_program_is_told_that_the_proxy_refused_the_host_or_the_login(sandboxed):
    with ThreadingHTTPServer(("127.0.0.1", 0), RefusingProxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        sandboxed.env["HTTPS_PROXY"] = f"http://127.0.0.1:{proxy.server_port}"
        sandboxed.configure(sandbox="all", allow_hosts=["a.test:403", "a.test:407"])
        ask = "curl -s -w 'got %{http_connect}\\n' https://a.test"
        job = sandboxed.finish(f"{ask}:403 || {ask}:407")
        proxy.shutdown()

    assert "got 403\ngot 407" in sandboxed.log(job["id"])
