"""A git server on loopback that can be cut off, and that logs each value of each branch."""

import socketserver
import subprocess
import threading
from pathlib import Path
from typing import Any


def git(repository: Path, *args: str, stdin: str = "") -> str:
    argv = ["git", "-C", str(repository), *args]
    return subprocess.run(argv, input=stdin, capture_output=True, text=True, check=True).stdout


class Remote(socketserver.ThreadingTCPServer):
    request_queue_size = 64

    def __init__(self, path: Path) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.path, self.url = path, f"git://127.0.0.1:{self.server_address[1]}/{path.name}"
        self.reachable = True
        git(path.parent, "init", "--bare", "-b", "main", path.name)
        first = "commit refs/heads/main\ncommitter c <c@example.invalid> 0 +0000\ndata 0\n"
        git(path, "fast-import", stdin=f"{first}M 644 inline README\ndata 3\nhi\n")
        git(path, "config", "core.logAllRefUpdates", "true")
        git(path, "config", "receive.autogc", "false")
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        if self.reachable:
            options = ["--inetd", "--export-all", "--enable=receive-pack", "--log-destination=none"]
            argv = ["git", "daemon", *options, f"--base-path={self.path.parent}"]
            subprocess.run(argv, stdin=request, stdout=request)

    def close(self) -> None:
        self.shutdown()
        self.server_close()
