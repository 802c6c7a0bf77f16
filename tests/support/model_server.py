"""A scripted model on loopback, which speaks Anthropic's Messages and both of OpenAI's APIs."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import model_dialects
from tests.support.model_steps import Fail, Raw, Say, Stall

MARKER = re.compile(r"\[script-\d+\]")


class Script:
    """Steps, one for each request. After the last the model says "Done.", unless it is `forever`.

    A step may be a function, which gets the request's body and gives the step.
    """

    def __init__(self, marker, steps):
        self.marker = marker  # Goes into the job's prompt.
        self.steps = list(steps)
        self.requests = []  # Their bodies.

    def heard(self, index=-1):
        """All that one request told the model, as JSON text."""
        return json.dumps(self.requests[index], ensure_ascii=False)

    def answer(self, request):
        self.requests.append(request)
        if not self.steps:
            return Say("Done.")
        step = self.steps[0] if getattr(self.steps[0], "forever", False) else self.steps.pop(0)
        return step(request) if callable(step) else step


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.scripts = {}
        self.headers = []  # Of every request.
        self.paths = []
        self.closing = threading.Event()
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def script(self, *steps):
        """It answers the requests in which its marker is the last one."""
        marker = f"[script-{len(self.scripts)}]"
        self.scripts[marker] = Script(marker, steps)
        return self.scripts[marker]

    def step_for(self, body):
        markers = MARKER.findall(body)
        if not markers:
            return Fail(400, "The prompt has no script's marker.")
        with self._lock:
            return self.scripts[markers[-1]].answer(json.loads(body))

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(404, "application/json", "{}", {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        self.server.paths.append(self.path)
        dialect = model_dialects.BY_PATH.get(self.path.partition("?")[0])
        step = self.server.step_for(body) if dialect else Fail(404, f"No {self.path} here.")
        if isinstance(step, Stall):
            self.server.closing.wait()
        elif isinstance(step, Raw):
            self._stream(step)
        elif isinstance(step, Fail):
            error = {"type": step.type, "message": step.message, **step.details}
            text = json.dumps({"type": "error", "error": error})
            self._send(step.status, "application/json", text, step.headers)
        else:
            text = "".join(map(model_dialects.frame, dialect(step, json.loads(body))))
            self._send(200, "text/event-stream", text, step.headers)

    def _stream(self, step):
        self.send_response(step.status)
        for name, value in {"Content-Type": "text/event-stream", **step.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            for piece in step.pieces:
                if callable(piece):
                    piece()
                else:
                    self.wfile.write(piece.encode() if isinstance(piece, str) else piece)

    def _send(self, status, content_type, text, headers):
        content = text.encode()
        self.send_response(status)
        headers = {"Content-Type": content_type, "Content-Length": len(content), **headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
