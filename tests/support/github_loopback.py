"""A web server on loopback that answers with a function."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer:
    status: int = 200
    body: object = None  # Bytes go as they are, anything else as JSON.
    headers: dict = field(default_factory=dict)


class Loopback(ThreadingHTTPServer):
    """`answer(request)` gives an Answer, or None to hang up."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.requests = answer, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[1], daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):  # This wakes its thread, which so has no need to poll often.
            self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.body = json.loads(sent) if sent else None
        self.server.requests.append(self)
        with suppress(ConnectionError):
            if answer := self.server.answer(self):
                self.send(answer)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def send(self, answer):
        body = b"" if answer.body is None else answer.body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response_only(answer.status)
        for name, value in ({"Content-Length": len(body)} | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
