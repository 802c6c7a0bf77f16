"""This module lets the gateway ask a user's mirror as the job's own tools would have.

It verifies the mirror by what their settings say, shows the client certificate that they were
given, and knows the logins that are meant for them. Only the gateway's process does this work.
"""

import base64
import re
import ssl
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from executor.gateway import java_stores
from executor.gateway.authority import as_file
from executor.gateway.rules import Target
from executor.gateway.upstream import tls_context
from executor.process.environment import URL_LOGIN

CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----[A-Za-z0-9+/=\s]+-----END [A-Z ]+-----")
LARGEST_IDENTITY = 2**15  # It must fit in a pipe.
_UNVERIFIED_HOSTS = re.compile(
    r"""(?im)(?:trusted|insecure)[-_]host"?[ \t=:]+(\[[^]]*"]|.*(?:\n[ \t]+[^=\s]+$)*)"""
)
_NODE_IS_LAX = re.compile(
    r"""(?im)^\s*"?(\w*strict[-_]?ssl|NODE_TLS_REJECT_UNAUTHORIZED)[\s"'=:]+(false|0)\b"""
)
_OF_NODE = re.compile(
    r"""(?im)^\s*"?(?:[@\w.:-]*registry(?:_?server)?|\w*disturl)[\s"'=:]+(https://[^\s"']+)"""
)
_LOGIN_NAME = re.compile(r"(?i)TOKEN|PASS|AUTH|KEY|SECRET|CREDENTIAL|^BUNDLE_\w+__")
_LOGIN_IN_FILE = re.compile(r"""(?i)(?:token|password|_auth)["']?[\s=:>]+["']?([^\s"'<]+)""")


@dataclass(frozen=True, kw_only=True, repr=False)
class MirrorAccess:
    """Holds what one program was given with which to reach mirrors."""

    settings: str = ""  # The text of the user's registry settings.
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Sequence[str] = ()
    given: Mapping[str, str] = field(default_factory=dict)  # By the operator or the submitter.
    authorities: Sequence[str] = ()  # In PEM.
    stores: Sequence[tuple[bytes, str]] = ()  # The JVMs', each with its password.
    identity: Sequence[str] = ()  # The text of files that may hold a client's certificate or key.

    def context_for(self, target: Target) -> ssl.SSLContext:
        """Returns the TLS settings with which to ask a mirror."""
        if self._is_unverified(target):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        else:
            of_java = {der for each in self.stores for der in java_stores.authorities_in(*each)}
            context = tls_context([*self.authorities, *of_java])
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As curl and the JVM do.
        texts = [*self.identity, *self.secrets, *self.given.values()]
        texts = [text.replace("\\n", "\n") for text in texts]
        for key in (key for text in texts for key in _KEY.findall(text)):
            for chain in filter(None, ("\n".join(CERTIFICATE.findall(text)) for text in texts)):
                if max(len(chain), len(key)) <= LARGEST_IDENTITY:
                    with (
                        suppress(OSError),
                        as_file(chain.encode()) as a,
                        as_file(key.encode()) as b,
                    ):
                        context.load_cert_chain(a, b, password="")
                        return context
        return context

    def logins(self) -> "GivenLogins":
        named = (value for name, value in self.given.items() if _LOGIN_NAME.search(name))
        found = [*self.secrets, *named]
        found += [login for text in found for login in _LOGIN_IN_FILE.findall(text)]
        text = "\n".join([*self.secrets, *self.given.values()])
        found += [unquote(login[:-1]) for login in re.findall(URL_LOGIN, text)]
        return GivenLogins(found)

    def _is_unverified(self, target: Target) -> bool:
        text = "\n".join([self.settings, *(f"{k}={value}" for k, value in self.env.items())])
        hosts = re.split(r"""[\s,"']+""", " ".join(_UNVERIFIED_HOSTS.findall(text)).lower())
        spellings = (str(target), str(target).rpartition(":")[0], target.host)
        if any(host.rpartition("://")[2].rstrip("/") in spellings for host in hosts):
            return True
        of_node = map(Target.in_url, _OF_NODE.findall(text))
        return bool(_NODE_IS_LAX.search(text)) and target in of_node


class GivenLogins:
    """Contains each value of a header that logs in with one of these, and with nothing else."""

    def __init__(self, logins: Iterable[str]) -> None:
        self._logins = {each.strip().encode(errors="replace") for each in logins} - {b""}

    def __contains__(self, value: object) -> bool:
        return isinstance(value, bytes) and not self._logins.isdisjoint(_readings(value))


def _readings(value: bytes) -> Iterator[bytes]:
    scheme, _, rest = value.partition(b" ")
    yield value
    if scheme.lower() in (b"bearer", b"token", b"basic"):
        yield rest
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            pair = base64.b64decode(rest, validate=True)
            user, _, password = pair.partition(b":")
            yield from (pair, password or user, base64.b64encode(password))
