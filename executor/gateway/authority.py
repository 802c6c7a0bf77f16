"""The authority signs the certificates with which the gateway answers in a registry's name.

The supervisor makes it as it loads this module, so a sandbox's start pays nothing for it, and the
library has made its own late imports before any fork. Its key is only ever in memory. Only
sandboxes trust it, and it can vouch for no name but those that the gateway opens. An attempt
makes one of its own only for a mirror that the user's settings did not name at that time.
"""

import os
import ssl
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from ipaddress import ip_network

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from executor.gateway.mirrors import mirrors_of_user
from executor.gateway.registries import OPENED
from executor.gateway.rules import Target

# A supervisor may run for years, and a job's tests may set their clock to any date.
VALID_FROM, VALID_UNTIL = datetime(2000, 1, 1, tzinfo=UTC), datetime(2099, 1, 1, tzinfo=UTC)
MOST_CONTEXTS = 256
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False, content_commitment=False, key_encipherment=False,
    data_encipherment=False, key_agreement=False, key_cert_sign=True, crl_sign=True,
    encipher_only=False, decipher_only=False,
)  # fmt: skip


class Authority:
    """Issues certificates for these addresses and domains, and the names below them."""

    def __init__(self, hosts: Iterable[str]) -> None:
        self.hosts = frozenset(hosts)
        self._key, self._server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self._name = _name(f"Executor sandbox {os.urandom(4).hex()}")
        self._contexts: dict[tuple[str, ...], ssl.SSLContext] = {}
        self._lock = threading.Lock()
        own = self._sign(
            self._name,
            self._key,
            (x509.BasicConstraints(ca=True, path_length=0), True),
            (SIGNS_CERTIFICATES, True),
            (x509.NameConstraints(list(map(_subtree, sorted(self.hosts))), None), False),
        )
        self.pem, self.der = own.public_bytes(Encoding.PEM), own.public_bytes(Encoding.DER)
        self._server_pem = self._server_key.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
        )

    def context_for(self, *hosts: str) -> ssl.SSLContext:
        """Returns what a server needs in order to answer as `hosts`. Any thread may call it."""
        with self._lock:
            if hosts not in self._contexts:
                if len(self._contexts) >= MOST_CONTEXTS:
                    self._contexts.clear()
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.set_alpn_protocols(["http/1.1"])
                with as_file(self._issue(hosts)) as chain, as_file(self._server_pem) as key:
                    context.load_cert_chain(chain, key)
                self._contexts[hosts] = context
            return self._contexts[hosts]

    def _issue(self, hosts: Iterable[str]) -> bytes:
        return self._sign(
            _name("Executor gateway"),
            self._server_key,
            (x509.SubjectAlternativeName(list(map(_subject, hosts))), False),
            (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False),
        ).public_bytes(Encoding.PEM)

    def _sign(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        *extensions: tuple[x509.ExtensionType, bool],  # Each with whether it is critical.
    ) -> x509.Certificate:
        public, serial = key.public_key(), x509.random_serial_number()
        draft = x509.CertificateBuilder(self._name, subject, public, serial)
        draft = draft.not_valid_before(VALID_FROM).not_valid_after(VALID_UNTIL)
        draft = draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), False)
        for extension, critical in extensions:
            draft = draft.add_extension(extension, critical)
        return draft.sign(self._key, hashes.SHA256())


def _subject(host: str) -> x509.GeneralName:
    address = Target(host, 443).address
    return x509.IPAddress(address) if address else x509.DNSName(host)


def _subtree(host: str) -> x509.GeneralName:
    return x509.IPAddress(ip_network(host)) if Target(host, 443).address else x509.DNSName(host)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


@contextmanager
def as_file(data: bytes) -> Iterator[str]:
    """Yields a path from which a little data can be read once, since `ssl` takes only paths."""
    readable, writable = os.pipe()
    with open(readable, "rb"):
        with open(writable, "wb") as pipe:
            pipe.write(data)
        yield f"/proc/self/fd/{readable}"


@cache
def authority_for(mirrors: frozenset[str]) -> Authority:
    """Returns an authority that can vouch for the registries and for these hosts."""
    return AUTHORITY if mirrors <= AUTHORITY.hosts else Authority(AUTHORITY.hosts | mirrors)


AUTHORITY = Authority(
    each.host.removeprefix("*.")
    for each in (*OPENED, *map(Target.in_url, mirrors_of_user(os.environ)))
    if each
)
