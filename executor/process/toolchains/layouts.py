"""How toolchains lie on disk. Paths that start with `~` are in the user's home."""

from typing import NamedTuple


class Manager(NamedTuple):
    """A program that keeps toolchains in one folder, which `variable` can move."""

    variable: str
    default: str
    parts: tuple[str, ...] = ("",)
    version_files: tuple[str, ...] = ()  # Found from any folder below the user's home.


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
    Manager(
        "HOMEBREW_PREFIX",
        "/home/linuxbrew/.linuxbrew",
        (
            "bin",
            "sbin",
            "lib",
            "include",
            "share",
            "opt",
            "Cellar",
            "Homebrew",
            "etc/ca-certificates",
            "etc/openssl@3/cert.pem",
        ),
    ),
)
RUSTUP = Manager("RUSTUP_HOME", "~/.rustup")

# The folder above a `bin` is an installation if it holds one of these.
INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "lib", "libexec", "pkg/tool")

# Only these parts of it are shown: a virtual environment may be a project's own top folder.
INSTALLATION_PARTS = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")

# An installation that holds one of these is nothing else, and is shown whole: conda, a JDK, Go.
WHOLE_INSTALLATION_MARKS = ("conda-meta", "lib/jvm.cfg", "pkg/tool")

# Folders that hold one self-contained program, or its versions, in each of their subfolders.
COLLECTIONS = ("/opt", "~/.local/opt")
VERSION_FOLDERS = ("~/.local/share/claude/versions",)

# Variables that name an installation, and those that name trusted certificates.
INSTALLATION_VARIABLES = ("JAVA_HOME", "GOROOT")
CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
)

# Never shown whole, nor is any folder above them.
SHARED_FOLDERS = (
    "/tmp",
    "/var/tmp",
    "/var/lib",
    "/var/log",
    "/home",
    "/root",
    "/etc/ssl",
    "/etc/pki/tls",
    "/run/user",
    "/opt",
    "/srv",
    "/mnt",
    "/media",
    "/dev/shm",
    "~/.local/share",
    "~/.local/state",
    "~/.config",
    "~/.cache",
    "~/.cargo",
    "~/.claude",
    "~/.codex",
)

# Nothing in these is ever shown.
PRIVATE_FOLDERS = (
    "/proc",
    "/sys",
    "/etc/ssh",
    "/etc/ssl/private",
    "~/.ssh",
    "~/.gnupg",
    "~/.aws",
    "~/.kube",
    "~/.local/share/keyrings",
)
