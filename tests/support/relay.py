"""Stands between a host and a forge's API, so that a test can act at an exact request."""

import http.client
import threading
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Relay(AbstractContextManager):
    """`intercept(method, path, send)` gives the reply, such as `send()`, or None to drop it."""

    def __init__(self, target, intercept):
        class Handler(BaseHTTPRequestHandler):
            def relay(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if reply := intercept(self.command, self.path, partial(self.forward, body)):
                    with suppress(ConnectionError):
                        self.answer(*reply)

            def forward(self, body):
                with closing(http.client.HTTPConnection(urlsplit(target).netloc)) as connection:
                    connection.request(self.command, self.path, body, self.headers)
                    response = connection.getresponse()
                    return response.status, response.getheaders(), response.read()

            def answer(self, status, headers, body):
                self.send_response_only(status)
                for name, value in headers:
                    if name.lower() not in ("transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_POST = do_PATCH = relay

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
