"""This module decides where a request from the sandbox goes, and with which headers.

It does no I/O. A request chooses only among the routes listed here: the service and the path
before the route come from the settings.
"""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import msgspec

from executor.model.records import replace

Headers = list[tuple[bytes, bytes]]

MODEL = r"(?P<model>\w[\w.:@%\[\]-]*)"
AT_VERTEX = (
    r"POST /projects/\w[\w.:-]*/locations/(?P<region>[a-z0-9-]+)/publishers/anthropic/models"
)
# Patterns for each dialect's routes, less any leading /v1, with whether a request spends tokens.
ROUTES: dict[str, dict[str, bool]] = {
    "anthropic": {
        "POST /messages": True,
        "POST /messages/count_tokens": False,
        "GET /models": False,
    },
    "bedrock": {
        f"POST /model/{MODEL}/invoke(?P<stream>-with-response-stream)?": True,
        f"POST /model/{MODEL}/count-tokens": False,
        f"GET /inference-profiles(/{MODEL})?": False,
    },
    "vertex": {
        f"{AT_VERTEX}/count-tokens:rawPredict": False,
        f"{AT_VERTEX}/{MODEL}:(rawPredict|(?P<stream>streamRawPredict))": True,
    },
    "openai": {
        "POST /responses": True,
        "POST /responses/compact": True,
        "POST /responses/input_tokens": False,
        "POST /chat/completions": True,
        "POST /embeddings": True,
        "POST /alpha/search": False,  # Codex's web search.
        "GET /models": False,
    },
    # Codex reads a workspace's rules for its members here.
    "chatgpt": {"GET /wham/config/bundle": False, "GET /api/codex/config/bundle": False},
}
KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key")
# These describe one connection or one encoding of the body, and the relay writes its own.
OF_ONE_HOP = re.compile(
    rb"connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|proxy-.*"
    rb"|content-length|content-encoding|accept-encoding"
)
# With these, a server in front of the model could be told to send the key somewhere else.
STEERING = re.compile(
    rb"(.*-)?(host|url|uri|base|method|method-override)|forwarded|x-forwarded-.*|x-portkey-.*"
)
ANSWER_ONLY_FOR_US = (b"set-cookie", b"location", b"alt-svc")


class Endpoint(msgspec.Struct, frozen=True, kw_only=True):
    """Describes one model service, as the sandbox reaches it and as the relay does."""

    prefix: str  # Starts the path of every request for it. It is random, so no other job knows it.
    url: str  # The real base URL. It may hold a password.
    dialect: str
    placeholders: dict[str, str] = {}  # By the name of the key that each stands for.
    headers: dict[str, str] = {}  # The user's own, which may hold keys too.

    def inside_url(self, port: int) -> str:
        """Returns the base URL for the agent. It ends as the real one does, as agents read that."""
        return f"http://127.0.0.1:{port}{self.prefix}{urlsplit(self.url).path.rstrip('/')}"


class Route(NamedTuple):
    """Says where an allowed request goes."""

    endpoint: Endpoint
    target: str  # The path and query for the service.
    name: str  # As `ROUTES` matches it.
    spends: bool
    model: str | None = None  # The clouds have these two in the path, and not in the body.
    streams: bool = False


def find_route(endpoints: Iterable[Endpoint], method: str, target: str) -> Route | None:
    """Returns the route that a request names, or None if it may not have the key."""
    path, _, query = target.partition("?")
    for endpoint in endpoints:
        url = urlsplit(endpoint.url)
        base = url.path.rstrip("/")
        if not path.startswith(f"{endpoint.prefix}{base}/"):
            continue
        rest = path.removeprefix(endpoint.prefix + base)
        name = f"{method} {rest.removeprefix('/v1')}"
        routes = ROUTES[endpoint.dialect]
        found = next(filter(None, (re.fullmatch(each, name, re.ASCII) for each in routes)), None)
        if not found or ".." in unquote(rest):
            return None
        parts = found.groupdict()
        # Anthropic's clients disagree on whether /v1 belongs to the base URL.
        if endpoint.dialect == "anthropic" and not base and not rest.startswith("/v1"):
            rest = f"/v1{rest}"
        query = "&".join(filter(None, (query, url.query)))
        target, spends = base + rest + (f"?{query}" if query else ""), routes[found.re.pattern]
        model, streams = parts.get("model") and unquote(parts["model"]), bool(parts.get("stream"))
        endpoint = _at_own_host(endpoint, method, parts.get("region"))
        return Route(endpoint, target, name, spends, model, streams)
    return None


def vertex_host(region: str) -> str:
    """Returns the host at which Vertex AI serves a region."""
    if region in ("us", "eu"):
        return f"aiplatform.{region}.rep.googleapis.com"
    return (
        "aiplatform.googleapis.com" if region == "global" else f"{region}-aiplatform.googleapis.com"
    )


def _at_own_host(endpoint: Endpoint, method: str, region: str | None) -> Endpoint:
    """Moves a request for which the cloud has another host. A gateway serves all at one.

    Vertex AI has a host for each region, and Bedrock lists its models at one of their own.
    """
    url = endpoint.url
    if region and re.fullmatch(
        r"https://([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com/v1", url
    ):
        url = f"https://{vertex_host(region)}/v1"
    elif endpoint.dialect == "bedrock" and method == "GET":
        url = re.sub(
            r"^https://bedrock-runtime(?=\.[\w-]+\.amazonaws\.com$)", "https://bedrock", url
        )
    return replace(endpoint, url=url)


def request_headers(endpoint: Endpoint, given: Headers, keys: Mapping[str, str]) -> Headers:
    """Returns the headers for the service, with the real key where its placeholder was.

    Only a header that carries a key gets one, since a service may store or echo any other.
    """
    url = urlsplit(endpoint.url)
    own = {b"host": url.netloc.rpartition("@")[2].encode("idna"), b"accept-encoding": b"identity"}
    if url.username is not None:
        login = b":".join(unquote_to_bytes(part or "") for part in (url.username, url.password))
        own[b"authorization"] = b"Basic " + b64encode(login)
    own |= {name.lower().encode(): value.encode() for name, value in endpoint.headers.items()}
    headers = list(own.items())
    for name, value in given:
        if name in own or OF_ONE_HOP.fullmatch(name) or STEERING.fullmatch(name):
            continue
        if name in KEY_HEADERS:
            for key, placeholder in endpoint.placeholders.items():
                value = value.replace(placeholder.encode(), keys[key].encode())
        headers.append((name, value))
    return headers


def answer_headers(given: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Returns those of the service's headers that the agent gets."""
    return [(n, v) for n, v in given if n not in ANSWER_ONLY_FOR_US and not OF_ONE_HOP.fullmatch(n)]
