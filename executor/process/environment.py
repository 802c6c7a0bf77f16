"""The environment of a job's programs is built from an allow-list, and never inherited."""

import functools
import os
import re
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
# These send a package manager to a mirror. Their case does not matter.
MIRRORS = r"""(PIP|UV)_(\w*INDEX(_URL)?|FIND_LINKS|\w+_MIRROR) | PIPENV_PYPI_MIRROR | PDM_PYPI_URL
    | CONDA_CHANNEL_ALIAS | (NPM|PNPM|BUN)_CONFIG_(\S*REGISTRY|DISTURL|\w*MIRROR)
    | YARN_(NPM_)?REGISTRY(_SERVER)? | COREPACK_NPM_REGISTRY | PLAYWRIGHT_\w*DOWNLOAD_HOST
    | CARGO_REGISTRIES_\w+_INDEX | RUSTUP_(DIST_SERVER|UPDATE_ROOT) | GOPROXY | GOSUMDB
    | MVNW_REPOURL | BUNDLE_MIRROR__\w+ | HEX_MIRROR | PUB_HOSTED_URL"""
_REGISTRY_SETTINGS = rf"""{MIRRORS} | PIP_(TRUSTED_HOST|(DEFAULT_)?TIMEOUT|RETRIES)
    | UV_(INSECURE_HOST|INDEX_STRATEGY|NATIVE_TLS|SYSTEM_CERTS) | NPM_CONFIG_(CAFILE|STRICT_SSL)
    | YARN_(UNSAFE_HTTP_WHITELIST|HTTPS_CA_FILE_PATH) | GO(NOPROXY|NOSUMDB|PRIVATE|INSECURE)"""
_REGISTRY_LOGINS = r"""NPM_CONFIG_(//\S+:)?(_AUTH(TOKEN)?|_PASSWORD|USERNAME)
    | YARN_NPM_AUTH_(TOKEN|IDENT) | COREPACK_NPM_(TOKEN|USERNAME|PASSWORD)
    | (UV_INDEX|POETRY_HTTP_BASIC)_\w+_(USERNAME|PASSWORD) | CARGO_REGISTRIES_\w+_TOKEN"""
URL_LOGIN = r"(?<=://)[^/\s]*@"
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
    plain = {name: re.sub(URL_LOGIN, "", value) for name, value in registry_settings().items()}
    return {"PATH": os.defpath} | _present((*ALLOWED, *CA_FILES)) | plain


def registry_settings() -> dict[str, str]:
    """Returns the host's variables that say where packages come from, logins in URLs included."""
    return _matching(_REGISTRY_SETTINGS)


def registry_logins() -> dict[str, str]:
    """Returns the host's variables that hold a login to a registry."""
    in_urls = {k: value for k, value in registry_settings().items() if re.search(URL_LOGIN, value)}
    return in_urls | _matching(_REGISTRY_LOGINS)


def proxy_has_login() -> bool:
    """Says whether one of the host's proxy variables holds a user's name or password."""
    return any("@" in value for value in _present(PROXIES).values())


def proxy_variables(url: str, exempt: Iterable[str]) -> dict[str, str]:
    """Returns the variables that send every client to a proxy, but for the `exempt` hosts."""
    exemptions = dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(dict.fromkeys(exempt)))
    return dict.fromkeys(PROXIES, url) | exemptions


def _matching(pattern: str) -> dict[str, str]:
    return _present(filter(re.compile(pattern, re.IGNORECASE | re.VERBOSE).fullmatch, os.environ))


def _present(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
