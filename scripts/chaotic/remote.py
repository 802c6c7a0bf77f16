"""A git server on loopback that can be cut off, and that logs each value of each branch."""

import os
import socketserver
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

FILES = {"README": "hi\n", "obsolete": "old\n", "untouched": "same\n", ".gitignore": ".draft\n"}


def git(repository: Path, *args: str, stdin: str = "") -> str:
    argv = ["git", "-C", str(repository), *args]
    return subprocess.run(argv, input=stdin, capture_output=True, text=True, check=True).stdout


class Remote(socketserver.ThreadingTCPServer):
    request_queue_size = 64

    def __init__(self, path: Path) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.path, self.url = path, f"git://127.0.0.1:{self.server_address[1]}/{path.name}"
        self.reachable = True
        self.starting = threading.Lock()  # Held while a daemon exists that `owns` would not know.
        self._daemons: set[int] = set()
        git(path.parent, "init", "--bare", "-b", "main", path.name)
        first = "commit refs/heads/main\ncommitter c <c@example.invalid> 0 +0000\ndata 0\n"
        files = (f"M 644 inline {name}\ndata {len(text)}\n{text}" for name, text in FILES.items())
        git(path, "fast-import", stdin=first + "".join(files))
        git(path, "config", "core.logAllRefUpdates", "true")
        git(path, "config", "receive.autogc", "false")
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        if self.reachable:
            options = ["--inetd", "--export-all", "--enable=receive-pack", "--log-destination=none"]
            argv = ["git", "daemon", *options, f"--base-path={self.path.parent}"]
            with self.starting:
                daemon = subprocess.Popen(argv, stdin=request, stdout=request, process_group=0)
                self._daemons.add(daemon.pid)
            daemon.wait()
            self._daemons.discard(daemon.pid)

    def owns(self, process: psutil.Process) -> bool:
        """Says whether a process is the remote's, which the host's power cut must spare."""
        with suppress(ProcessLookupError):
            return os.getpgid(process.pid) in self._daemons
        return False

    def close(self) -> None:
        self.shutdown()
        self.server_close()
