"""Some toolchains keep registry logins among their own files. This module finds them.

A sandbox shows a toolchain's folder whole, so each such file must be masked in it.
"""

import glob
import os
import re
from pathlib import Path

# Where logins are kept, relative to a toolchain's folder.
CREDENTIALS = (
    "credentials",
    "credentials.toml",
    ".npmrc",
    "etc/npmrc",
    "pip.conf",
    ".pypirc",
    ".condarc",
    "condarc",
    ".netrc",
    ".env",
    ".git-credentials",
    ".git/config",
)

# The same, for the versions and environments that a manager holds besides those on PATH.
NESTED_CREDENTIALS = (
    "versions/node/*/etc/npmrc",
    "versions/*/etc/npmrc",
    "versions/*/pip.conf",
    "installs/node*/*/etc/npmrc",
    "installs/python/*/pip.conf",
    "node-versions/*/installation/etc/npmrc",
    "tools/image/node/*/etc/npmrc",
    "envs/*/.condarc",
    "envs/*/pip.conf",
)

# Maven does not start without its settings, so they are masked only if they hold a login.
MAVEN_SETTINGS = (
    "conf/settings.xml",
    "candidates/maven/*/conf/settings.xml",
    "installs/maven/*/conf/settings.xml",
)

# A file of default versions may also set variables or tokens, and is then left out.
MORE_THAN_VERSIONS = re.compile(rb"\benv\b|\bvars\b|token|://\S*@", re.IGNORECASE)


def credentials_in(folder: str) -> list[str]:
    """Returns the files in a toolchain's `folder` that may hold a login."""
    paths = [f"{folder}/{name}" for name in CREDENTIALS]
    paths += _matches(folder, NESTED_CREDENTIALS)
    paths += filter(_has_maven_login, _matches(folder, MAVEN_SETTINGS))
    return list(filter(os.path.isfile, paths))


def names_only_versions(path: str) -> bool:
    """Says whether a file of default versions is safe to show: it sets no variable or token."""
    return not MORE_THAN_VERSIONS.search(_content(path))


def _matches(folder: str, patterns: tuple[str, ...]) -> list[str]:
    likely = (p for p in patterns if os.path.isdir(f"{folder}/{p.partition('/')[0]}"))
    return [path for pattern in likely for path in glob.glob(f"{glob.escape(folder)}/{pattern}")]


def _has_maven_login(path: str) -> bool:
    settings = re.sub(rb"(?s)<!--.*?-->", b"", _content(path))
    return b"<server>" in settings or b"<password>" in settings


def _content(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""
