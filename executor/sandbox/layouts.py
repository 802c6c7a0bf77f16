"""These tables say how toolchains lie on disk, and where package managers keep their downloads.

`toolchains.py` searches by them, so supporting another version manager or package manager is one
more row here. A path that starts with `~` is in the user's home.
"""

from pathlib import Path
from typing import NamedTuple


class Manager(NamedTuple):
    """Describes a program that keeps toolchains in one folder, which `variable` can move."""

    variable: str
    default: str
    parts: tuple[str, ...] = ("",)  # What is shown of the folder. An empty part is all of it.
    version_files: tuple[str, ...] = ()  # Found from any folder below the user's home.


HOMEBREW_PARTS = (
    *("bin", "sbin", "lib", "include", "share", "opt", "Cellar", "Homebrew"),
    *("etc/ca-certificates", "etc/openssl@3/cert.pem"),
)
MANAGERS = (
    Manager("PYENV_ROOT", "~/.pyenv"),
    Manager("RBENV_ROOT", "~/.rbenv"),
    Manager("NODENV_ROOT", "~/.nodenv"),
    Manager("GOENV_ROOT", "~/.goenv"),
    Manager("NVM_DIR", "~/.nvm"),
    Manager("FNM_DIR", "~/.local/share/fnm"),
    Manager("VOLTA_HOME", "~/.volta"),
    Manager("ASDF_DATA_DIR", "~/.asdf", version_files=("~/.tool-versions",)),
    Manager(
        "MISE_DATA_DIR",
        "~/.local/share/mise",
        version_files=("~/.tool-versions", "~/.config/mise/config.toml"),
    ),
    Manager("SDKMAN_DIR", "~/.sdkman"),
    Manager("HOMEBREW_PREFIX", "/home/linuxbrew/.linuxbrew", HOMEBREW_PARTS),
)
RUSTUP = Manager("RUSTUP_HOME", "~/.rustup")


class Downloads(NamedTuple):
    """Describes a folder to which a tool downloads whole programs, and where a job may add more."""

    variable: str
    default: str
    in_cache: str  # Where the package cache has it.
    contents: str = "*/*"  # Matches the entries inside each program's own folder.


DOWNLOADS = (
    Downloads("UV_PYTHON_INSTALL_DIR", "~/.local/share/uv/python", "uv-python"),
    Downloads("PLAYWRIGHT_BROWSERS_PATH", "~/.cache/ms-playwright", "xdg/ms-playwright"),
    Downloads("COREPACK_HOME", "~/.cache/node/corepack", "corepack", "v1/*/*/*"),
)
XDG_FOLDERS = {"~/.local/share": "XDG_DATA_HOME", "~/.cache": "XDG_CACHE_HOME"}

# The folder above a `bin` is an installation if it holds one of these.
INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "lib", "libexec", "pkg/tool")

# Only these parts of it are shown: a virtual environment may be a project's own top folder.
INSTALLATION_PARTS = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")

# An installation that holds one of these is nothing else, and is shown whole: conda, a JDK, Go.
WHOLE_INSTALLATION_MARKS = ("conda-meta", "lib/jvm.cfg", "pkg/tool")

# Folders that hold one self-contained program in each of their subfolders.
COLLECTIONS = ("/opt", "~/.local/opt")

# Variables that name an installation, and those that name trusted certificates.
INSTALLATION_VARIABLES = ("JAVA_HOME", "GOROOT", "CONDA_PREFIX")
CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NIX_SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO"),
)
# A program outside a sandbox needs these to find what the user's shell finds.
HOST_VARIABLES = (
    *(each.variable for each in (*MANAGERS, RUSTUP, *DOWNLOADS)),
    *(*INSTALLATION_VARIABLES, "CARGO_HOME", "GOENV", "PIP_CONFIG_FILE", "UV_CONFIG_FILE"),
    "NPM_CONFIG_USERCONFIG",
)

# These hold more than programs, so none is shown whole, nor is any folder above one.
SHARED_FOLDERS = (
    *("/tmp", "/var/tmp", "/var/lib", "/var/log", "/home", "/root", "/etc/ssl", "/etc/pki/tls"),
    *("/run/user", "/opt", "/srv", "/mnt", "/media", "/dev/shm"),
    *("~/.local/share", "~/.local/state", "~/.config", "~/.cache", "~/.cargo"),
)
# Nothing in these is ever shown.
PRIVATE_FOLDERS = (
    *("/proc", "/sys", "/etc/ssh", "/etc/ssl/private"),
    *("~/.ssh", "~/.gnupg", "~/.aws", "~/.kube", "~/.local/share/keyrings"),
)

# Where each package manager keeps its downloads in the cache, by the variable that moves them.
_CACHE_FOLDERS = {
    "XDG_CACHE_HOME": "xdg",
    "npm_config_cache": "npm",
    "PNPM_HOME": "pnpm",  # Its store lies there. npm warns about npm_config_store_dir.
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "CONDA_PKGS_DIRS": "conda",
    "CARGO_HOME": "cargo",
    "GOMODCACHE": "go-modules",
    "GOCACHE": "go-build",
    "GRADLE_USER_HOME": "gradle",
    "NUGET_PACKAGES": "nuget",
    "COMPOSER_CACHE_DIR": "composer",
    **{each.variable: each.in_cache for each in DOWNLOADS},
}


def cache_variables(cache: Path) -> dict[str, str]:
    """Returns the variables that point package managers at the writable folder `cache`."""
    variables = {name: str(cache / folder) for name, folder in _CACHE_FOLDERS.items()}
    # Maven's launcher splits its options at white space and knows no quoting.
    if len(str(cache).split()) == 1:
        variables["MAVEN_OPTS"] = f"-Dmaven.repo.local={cache / 'maven'}"
    return variables
