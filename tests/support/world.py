"""A network namespace in which a host runs, with a web server that has public-looking addresses.

Nothing leads out of it. Run as a script, it sets itself up, serves a folder and runs a command.
"""

import json
import socket
import ssl
import struct
import subprocess
import sys
import threading
from fcntl import ioctl
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PUBLIC, PRIVATE, OWN = "11.0.0.1", "10.0.0.1", "12.0.0.1"
REGISTRIES = """registry.npmjs.org github.com storage.googleapis.com proxy.golang.org sum.golang.org
    npm.pkg.github.com"""
NAMES = {
    PUBLIC: ["pypi.org", "registry.test", "cdn.test", *REGISTRIES.split()],
    PRIVATE: ["inner.test", "mirror.test", "rubygems.org"],
    OWN: ["own.test"],
    "127.0.0.1": ["localhost", "loop.test"],
}
PLAIN_PORTS = (80, 8081)
# No variable names the third's authority, and the last asks for a client's certificate.
TLS_PORTS = USUAL, OTHER, UNKNOWN, MUTUAL = 443, 8443, 8444, 8445


class World:
    def __init__(self, host):
        import trustme

        self.host, self.folder = host, host.folder / "world"
        self.served = self.folder / "served"
        self.publish("hello", "hello\n")
        rows = (f"{address} {' '.join(names)}\n" for address, names in NAMES.items())
        (self.folder / "hosts").write_text("".join(rows))
        authority, trusted = trustme.CA(), host.user_home / "company-ca.pem"
        authority.cert_pem.write_to_path(trusted)
        self.other_authority = other = trustme.CA()
        other.cert_pem.write_to_path(self.folder / "other-ca.pem")
        for signer, file in ((authority, "server.pem"), (other, "other.pem")):
            issued = signer.issue_cert(*NAMES, *(name for each in NAMES.values() for name in each))
            issued.private_key_and_cert_chain_pem.write_to_path(self.folder / file)
        names = "SSL_CERT_FILE NODE_EXTRA_CA_CERTS PIP_CERT GIT_SSL_CAINFO CARGO_HTTP_CAINFO"
        host.env |= dict.fromkeys(names.split(), str(trusted))

    def publish(self, path, content):
        (self.served / path).parent.mkdir(parents=True, exist_ok=True)
        (self.served / path).write_bytes(content.encode() if isinstance(content, str) else content)

    def requests(self):
        """Returns all that the server was asked."""
        log = self.folder / "requests"
        return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []

    def once(self):
        from tests.support.host import BIN
        from tests.support.programs import require

        unshare = [require("unshare"), "--map-root-user", "--net", "--mount"]
        argv = [*unshare, sys.executable, "-P", __file__, self.folder, BIN / "executor"]
        done = subprocess.run([*argv, "run", "--once"], env=self.host.env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    def finish(self, script=None, **job):
        job_id = self.host.submit(script, max_attempts=1, **job)
        self.once()
        return self.host.show(job_id)


class Files(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def parse_request(self):
        if not super().parse_request():
            return False
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        asked = {"line": f"{self.command} {self.path}", "port": self.client_address[1]}
        asked |= {"headers": headers, "body": self.body.decode("latin-1")}
        with Path(self.directory).with_name("requests").open("a") as log:
            log.write(f"{json.dumps(asked)}\n")
        return True

    def do_GET(self):
        if "service=git-upload-pack" in self.path:
            self.git("advertisement", "--advertise-refs")
        elif self.path == "/private" and self.headers["Authorization"] != "Bearer anonymous":
            challenge = 'Bearer realm="https://pypi.org/token"'
            self.reply(b"", 401, **{"WWW-Authenticate": challenge})
        else:
            super().do_GET()

    def do_POST(self):
        if self.path.endswith("/git-upload-pack"):
            self.git("result")
        else:
            file = Path(self.translate_path(self.path))
            self.reply(file.read_bytes() if file.is_file() else b"{}")

    do_PUT = do_POST

    def git(self, kind, *options):
        repository = self.translate_path(self.path.partition(".git/")[0] + ".git")
        argv = ["git", "upload-pack", "--stateless-rpc", *options, repository]
        env = {"GIT_PROTOCOL": self.headers["Git-Protocol"]}
        said = subprocess.run(argv, input=self.body, env=env, capture_output=True).stdout
        self.reply(said, **{"Content-Type": f"application/x-git-upload-pack-{kind}"})

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def set_up_addresses():
    """Only OWN is on an interface. Routes make the others answer, as other hosts would."""
    with socket.socket() as sock:
        ioctl(sock, 0x8914, struct.pack("16sH22x", b"lo", 1))  # Bring it up.
        ioctl(sock, 0x8916, struct.pack("16sH2x4s16x", b"lo:1", 2, socket.inet_aton(OWN)))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as netlink:
        for address in (PUBLIC, PRIVATE):
            route = struct.pack("8BI", socket.AF_INET, 32, 0, 0, 255, 3, 254, 2, 0)
            route += struct.pack("HH4sHHI", 8, 1, socket.inet_aton(address), 8, 4, 1)
            netlink.send(struct.pack("IHHII", 16 + len(route), 24, 0x405, 1, 0) + route)
            assert netlink.recv(4096)[16:20] == bytes(4)


def main(folder, *argv):
    set_up_addresses()
    subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
    for port in (*PLAIN_PORTS, *TLS_PORTS):
        server = ThreadingHTTPServer(("", port), partial(Files, directory=folder / "served"))
        if port in TLS_PORTS:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(folder / ("other.pem" if port == UNKNOWN else "server.pem"))
            if port == MUTUAL:
                tls.verify_mode = ssl.CERT_REQUIRED
                tls.load_verify_locations(folder / "other-ca.pem")
            options = {"server_side": True, "do_handshake_on_connect": False}
            server.socket = tls.wrap_socket(server.socket, **options)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.exit(subprocess.run(argv).returncode)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
