"""This module exchanges a GitHub App's private key for a token of its installation."""

import base64
import json
import os
import time
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from executor.config.home import Home
from executor.forge.address import Address
from executor.forge.api import Api
from executor.forge.github.site import HEADERS, api_root
from executor.forge.rest import moment
from executor.model.errors import AttemptError, ErrorKind, InputError
from executor.secrets.files import read_secret

# GitHub takes no claim that was issued in its future, or that ends over ten minutes into it. These
# allow for a clock that is a minute fast, or five minutes slow.
ISSUED_AGO, CLAIM_LASTS = 60, 300


class _Claim(NamedTuple):
    """Implements `Login` for the app itself, with a signed JSON Web Token."""

    app_id: str
    signed: str

    def token(self) -> str:
        return self.signed

    def account(self) -> str:
        return f"app {self.app_id}"

    def discard(self, token: str) -> bool:
        return False


def mint(app_id: str, key_file: str, address: Address, home: Home) -> tuple[str, float]:
    """Returns a new token, and for how many seconds it lasts.

    It covers all that the app is installed on, since a submodule is another repository.
    """
    api = Api(api_root(address.site), _Claim(app_id, _sign(app_id, key_file)), home, HEADERS)
    found = api.send("GET", f"/repos/{address.path}/installation", allow=[401, 404])
    if found.status == 401:
        raise _refused(
            f"GitHub refuses the login of app {app_id}: {found.message.rstrip('.')}. Check app_id, "
            "key_file and this host's clock."
        )
    if not found.ok:
        raise _refused(f"App {app_id} is not installed on {address.full_name}. Install it there.")
    try:
        reply = api.send("POST", f"/app/installations/{int(found.json()['id'])}/access_tokens")
        date = reply.headers.get("date")
        sent = parsedate_to_datetime(date).timestamp() if date else time.time()
        return reply.json()["token"], moment(reply.json()["expires_at"]) - sent
    except (LookupError, TypeError, ValueError) as error:
        message = f"The forge's reply with a token makes no sense: {error!r}"
        raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, message) from None


def _sign(app_id: str, key_file: str) -> str:
    now = int(time.time())
    issuer = int(app_id) if app_id.isdecimal() else app_id
    claims = {"iat": now - ISSUED_AGO, "exp": now + CLAIM_LASTS, "iss": issuer}
    parts = ({"alg": "RS256", "typ": "JWT"}, claims)
    message = b".".join(_encoded(json.dumps(part).encode()) for part in parts)
    signature = _read_key(key_file).sign(message, padding.PKCS1v15(), SHA256())
    return (message + b"." + _encoded(signature)).decode()


def _read_key(file: str) -> rsa.RSAPrivateKey:
    try:
        key = load_pem_private_key(os.fsencode(read_secret(file, "The app's key_file")), None)
    except InputError as error:
        raise _refused(str(error)) from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, rsa.RSAPrivateKey):
        raise _refused(f"The app's key_file {file} must be the .pem file that GitHub generated.")
    return key


def _encoded(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _refused(message: str) -> AttemptError:
    return AttemptError(ErrorKind.FORGE_REFUSED, message)
