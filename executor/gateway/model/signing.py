"""This module signs requests for a service whose key is not a fixed text.

That is a cloud's own login, or the output of a command of the user's. Either is fetched outside the
sandbox, and again when it runs out. The agent is told that it needs no key.
"""

import hashlib
import hmac
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from urllib.parse import parse_qsl, quote

import msgspec

from executor.config.signing import Signing
from executor.gateway.model.routes import Headers

CLOUD_LOGIN = (sys.executable, "-P", "-m", "executor.gateway.model.cloud_login")
FETCH_TIMEOUT = 60.0
LIFETIME = 150.0  # Seconds. The clouds' libraries give no login that has less than this left.


class SigningError(Exception):
    """Says why there is nothing to sign with."""


class Signer:
    """Holds one login. `variables` add to the host's own, for the program that fetches it."""

    def __init__(self, signing: Signing, variables: Mapping[str, str]) -> None:
        self._signing, self._variables = signing, variables
        self._lock = threading.Lock()
        self._login: dict[str, str] = {}
        self._good_until = 0.0

    def login(self) -> dict[str, str]:
        """Returns the secrets by name, fetching them if need be."""
        with self._lock:
            if time.time() >= self._good_until:
                self._login, self._good_until = self._fetch(), time.time() + LIFETIME
            return self._login

    def forget(self) -> None:
        """Has the next request fetch the login again, as after the service refused it."""
        self._good_until = 0.0

    def headers(self, method: str, host: str, target: str, body: bytes | bytearray) -> Headers:
        """Returns the headers that prove a request."""
        login, signing = self.login(), self._signing
        if signing.way == "aws":
            moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            login = aws_headers(login, signing, moment, f"{method} {host}{target}", body)
        return [(name.lower().encode(), value.encode()) for name, value in login.items()]

    def _fetch(self) -> dict[str, str]:
        signing, env = self._signing, {**os.environ, **self._variables}
        if signing.way == "command":
            if not (key := _output(signing.command, env).strip()):
                raise SigningError("The command that gives its key printed nothing.")
            return {name: form.format(key) for name, form in signing.carriers}
        names = {"key": "AWS_ACCESS_KEY_ID", "secret": "AWS_SECRET_ACCESS_KEY"}
        if signing.way == "aws" and all(map(env.get, names.values())):
            names["token"] = "AWS_SESSION_TOKEN"
            return {part: env[name] for part, name in names.items() if env.get(name)}
        return msgspec.json.decode(_output([*CLOUD_LOGIN, signing.way], env), type=dict[str, str])


def aws_headers(
    login: Mapping[str, str], signing: Signing, moment: str, line: str, body: bytes | bytearray
) -> dict[str, str]:
    """Returns the headers of Signature Version 4 for a request, as "METHOD host/path?query".

    AWS's library would add 40 MB to every fork, so it only fetches the login.
    """
    method, _, address = line.partition(" ")
    host, _, target = address.partition("/")
    path, _, query = target.partition("?")
    own = {"x-amz-date": moment}
    if token := login.get("token"):
        own["x-amz-security-token"] = token
    signed = {"host": host, **own}
    pairs = sorted((quote(k, safe=""), quote(v, safe="")) for k, v in parse_qsl(query, True))
    request = (
        *(method, quote(f"/{path}"), "&".join(map("=".join, pairs))),
        *(f"{name}:{value}" for name, value in signed.items()),
        *("", ";".join(signed), hashlib.sha256(body).hexdigest()),
    )
    scope = f"{moment[:8]}/{signing.region}/{signing.service}/aws4_request"
    digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
    proof = f"AWS4{login['secret']}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{digest}"):
        proof = hmac.digest(proof, part.encode(), "sha256")
    fields = f"Credential={login['key']}/{scope}, SignedHeaders={';'.join(signed)}"
    return own | {"authorization": f"AWS4-HMAC-SHA256 {fields}, Signature={proof.hex()}"}


def _output(argv: Sequence[str], env: Mapping[str, str]) -> str:
    home = os.path.expanduser("~")
    try:
        done = subprocess.run(
            argv, input=b"", capture_output=True, env=env, cwd=home, timeout=FETCH_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = getattr(error, "strerror", "it took too long")
        raise SigningError(f"Its key could not be fetched by {argv[0]}: {cause}.") from error
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-500:]
        raise SigningError(f"Its key could not be fetched: {said or f'status {done.returncode}'}")
    return done.stdout.decode(errors="replace")
