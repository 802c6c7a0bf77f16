"""The environment of a job's programs is built from an allow-list, and never inherited."""

import functools
import os
from collections.abc import Iterable

ALLOWED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TZ", "TMPDIR"),
    *("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_COLLATE", "LC_MESSAGES"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)
PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
# Each names a file of certificate authorities, for one tool or another.
CA_FILES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO"),
)
# Not even `pass_env` passes these, nor any of the executor's own variables.
WITHHELD = frozenset({"NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "SSH_AUTH_SOCK"})


def from_host(extra_names: Iterable[str]) -> dict[str, str]:
    """Returns the host's variables that every program gets, and those of `extra_names`."""
    return allowed_from_host() | passed(extra_names)


def passed(names: Iterable[str]) -> dict[str, str]:
    """Returns the host's variables with these names, except those that no job may have."""
    return _present(n for n in names if n not in WITHHELD and not n.startswith("EXECUTOR_"))


@functools.cache
def allowed_from_host() -> dict[str, str]:
    """Returns the host's variables that every program gets. It always includes a PATH."""
    return {"PATH": os.defpath} | _present(ALLOWED)


def proxy_has_login() -> bool:
    """Says whether one of the host's proxy variables holds a user's name or password."""
    return any("@" in value for value in _present(PROXIES).values())


def proxy_variables(url: str, exempt: Iterable[str]) -> dict[str, str]:
    """Returns the variables that send every client to a proxy, but for the `exempt` hosts."""
    exemptions = dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(dict.fromkeys(exempt)))
    return dict.fromkeys(PROXIES, url) | exemptions


def _present(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
