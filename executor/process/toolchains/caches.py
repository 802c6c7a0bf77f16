"""Where package managers keep what they download."""

from pathlib import Path

_FOLDERS = {
    "XDG_CACHE_HOME": "xdg",
    "npm_config_cache": "npm",
    "PNPM_HOME": "pnpm",  # Its store lies there. npm warns about npm_config_store_dir.
    "COREPACK_HOME": "corepack",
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
}


def cache_variables(cache: Path) -> dict[str, str]:
    """Variables that point package managers at the writable folder `cache`."""
    variables = {name: str(cache / folder) for name, folder in _FOLDERS.items()}
    # Maven's launcher splits its options at white space and knows no quoting.
    if len(str(cache).split()) == 1:
        variables["MAVEN_OPTS"] = f"-Dmaven.repo.local={cache / 'maven'}"
    return variables
