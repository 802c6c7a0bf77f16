"""This module says where a GitHub site has its API, and how to address it."""

from urllib.parse import urlsplit

HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


def api_root(site: str) -> str:
    """Returns the URL of a site's API."""
    host = urlsplit(site).netloc
    if host == "github.com" or host.endswith(".github.com"):
        return "https://api.github.com"
    if host.endswith(".ghe.com"):
        return f"https://api.{host.removeprefix('api.')}"
    return f"{site}/api/v3"
