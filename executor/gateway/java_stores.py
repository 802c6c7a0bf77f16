"""This module finds the JVM's stores of authorities, and writes them again with one more.

A JVM takes no variable for that but `JAVA_TOOL_OPTIONS`, which it announces on stderr. Every JVM
reads the JKS format, whatever type of store it expects.
"""

import codecs
import glob
import hashlib
import os
import re
import shutil
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress

from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

JKS, HEAD = b"\xfe\xed\xfe\xed\0\0\0\2", struct.Struct("!8sI")
DIGEST_SIZE, DIGEST_SALT, USUAL_PASSWORD = 20, b"Mighty Aphrodite", "changeit"
TRUSTED_ENTRY = 2
# A certificate in a PKCS #12 file with no password, up to its length. The library takes far longer.
PLAIN_BAG = re.compile(
    rb"(?s)\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01\xa0\x82..\x04\x82(..)"
)
JKS_CERTIFICATE = re.compile(rb"(?s)\x00\x05X\.509(....)")
OPTIONS = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "JAVA_OPTS", "MAVEN_OPTS", "GRADLE_OPTS")
MANAGED = {
    "SDKMAN_DIR": "candidates/java",
    "MISE_DATA_DIR": "installs/java",
    "ASDF_DATA_DIR": "installs/java",
}


def find_stores(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yields the path and password of each store that a program with these variables may read."""
    for options in filter(None, map(env.get, OPTIONS)):
        given = dict(re.findall(r"-Djavax\.net\.ssl\.(trustStore\w*)=(\S+)", options))
        if "trustStore" in given:
            yield given["trustStore"], given.get("trustStorePassword", USUAL_PASSWORD)
    homes = [env.get("JAVA_HOME")]
    if java := shutil.which("java", path=env.get("PATH")):
        homes.append(os.path.dirname(os.path.dirname(os.path.realpath(java))))
    managed = (f"{env[name]}/{folder}" for name, folder in MANAGED.items() if name in env)
    for folder in ("/usr/lib/jvm", *managed):
        homes += glob.glob(f"{glob.escape(folder)}/*")
    for home in filter(None, homes):
        for path in (f"{home}/lib/security/cacerts", f"{home}/jre/lib/security/cacerts"):
            if os.path.exists(path):
                yield path, USUAL_PASSWORD


def with_authority(store: bytes, password: str, authority: bytes) -> bytes | None:
    """Returns a store that also trusts a certificate in DER, or None if it cannot be read."""
    if store.startswith(JKS) and len(store) >= HEAD.size + DIGEST_SIZE:
        count, entries, added = HEAD.unpack_from(store)[1], store[HEAD.size : -DIGEST_SIZE], []
    elif added := _in_pkcs12(store, password):
        count, entries = 0, b""
    else:
        return None
    added.append(authority)
    body = HEAD.pack(JKS, (count + len(added)) % 2**32) + entries
    body += b"".join(_entry(b"executor-%d" % n, each) for n, each in enumerate(added))
    salted = codecs.utf_16_be_encode(password, "replace")[0] + DIGEST_SALT + body
    return body + hashlib.sha1(salted, usedforsecurity=False).digest()


def authorities_in(store: bytes, password: str) -> list[bytes]:
    """Returns a store's certificates in DER."""
    if not store.startswith(JKS):
        return _in_pkcs12(store, password)
    return _following(JKS_CERTIFICATE, store)


def _following(head: re.Pattern[bytes], store: bytes) -> list[bytes]:
    return [store[at.end() : at.end() + int.from_bytes(at[1])] for at in head.finditer(store)]


def _in_pkcs12(store: bytes, password: str) -> list[bytes]:
    if found := _following(PLAIN_BAG, store):
        return found
    with suppress(ValueError):
        others = pkcs12.load_key_and_certificates(store, password.encode())[2]
        return [each.public_bytes(Encoding.DER) for each in others]
    return []


def _entry(alias: bytes, certificate: bytes) -> bytes:
    layout = f"!IH{len(alias)}sQH5sI"
    head = struct.pack(layout, TRUSTED_ENTRY, len(alias), alias, 0, 5, b"X.509", len(certificate))
    return head + certificate
