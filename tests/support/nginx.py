"""The real nginx on loopback, with the limits that Debian ships: it sets none of its own."""

import os
import shutil
import socket
import subprocess
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from tests.support.postgres import _free_port
from tests.support.processes import SESSION_SERVERS
from tests.support.programs import unavailable
from tests.support.waiting import until

CONFIG = """
daemon off; master_process off; pid nginx.pid;
events {{ worker_connections 768; }}
http {{
    sendfile on; tcp_nopush on; gzip on;
    access_log access.log;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port};
        {directives}
        location / {{ proxy_pass {upstream}; proxy_set_header Host $host; }}
    }}
}}
"""


def find_nginx():
    return shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")


class Nginx(AbstractContextManager):
    """Running once made. `directives` go into its one `server` block."""

    def __init__(self, folder, upstream, directives=""):
        program = find_nginx() or unavailable("nginx")
        self.folder, self.port = Path(folder), _free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.folder.mkdir(parents=True)
        text = CONFIG.format(port=self.port, upstream=upstream, directives=directives)
        (self.folder / "nginx.conf").write_text(text)
        argv = [program, "-p", self.folder, "-c", "nginx.conf", "-e", "error.log"]
        self._process = subprocess.Popen(argv)
        SESSION_SERVERS.add(self._process.pid)
        until(self._listens, what="nginx")

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait(60)
        SESSION_SERVERS.discard(self._process.pid)

    def count(self, status):
        """How many requests got this answer."""
        return (self.folder / "access.log").read_text().count(f'HTTP/1.1" {status} ')

    def _listens(self):
        assert self._process.poll() is None, (self.folder / "error.log").read_text()
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
            return True
