"""This module swaps an agent's keys for placeholders, and its base URLs for the relay's.

What it takes out stays with the attempt's gateway, which puts it back on the way to the model.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from executor.agents.adapter import Login
from executor.agents.installed import Agent
from executor.config.kinds import ModelApi
from executor.gateway.model.routes import Endpoint
from executor.gateway.model.signing import Signer
from executor.model.errors import AttemptError, ErrorKind

LOGIN_FILE = "login file"  # Names the key in an agent's login file. No variable has such a name.
# The start of a key says which kind it is, and agents choose their headers by that.
KEY_KIND = re.compile(r"sk-ant-[a-z]{3}\d\d-|sk-(?:proj-|svcacct-|or-v1-)?|")


class ModelAccess:
    """Holds how one launch of an agent reaches its models through the relay on `port`."""

    def __init__(self, agent: Agent, login: Login, port: int) -> None:
        self._agent = agent
        self._keys = _keys_of(login)
        self.endpoints: list[Endpoint] = []
        self.base_urls: dict[str, str] = {}  # The relay's, by dialect.
        variables, placeholders = dict(login.variables), dict[str, str]()
        file = login.file
        if login.token:
            placeholders[LOGIN_FILE], file = agent.adapter.mask_login(login, _placeholder(""))
        apis = agent.model_apis(login)
        # A key for a service that is not in use is hidden as well, and nothing puts it back.
        for name in {n for api in (*agent.declared.apis, *apis) for n in api.key_variables}:
            if name in self._keys:
                variables[name] = placeholders[name] = _placeholder(self._keys[name])
        self.signers = {a.dialect: Signer(a.signing, login.variables) for a in apis if a.signing}
        for api in apis:
            names = [*api.key_variables, LOGIN_FILE] if api.takes_login else api.key_variables
            endpoint = Endpoint(
                prefix=f"/{os.urandom(12).hex()}",
                url=self._url_of(api, login.variables),
                dialect=api.dialect,
                placeholders={n: p for n, p in placeholders.items() if n in names},
                headers=_headers_in(variables.pop(api.headers_variable or "", "")),
            )
            self.endpoints.append(endpoint)
            self.base_urls[api.dialect] = endpoint.inside_url(port)
            variables |= dict.fromkeys(api.url_variables, endpoint.inside_url(port))
            # An empty one also hides a value that the host passes to every program.
            variables |= {
                name: "" for name in api.withheld if name in variables or name in os.environ
            }
            variables |= api.inside
        self._keys = {name: self._keys[name] for name in placeholders}
        # An agent may be given one key under a second name.
        twins = {key: placeholders[name] for name, key in self._keys.items() if len(key) >= 16}
        variables = {n: v if n in placeholders else twins.get(v, v) for n, v in variables.items()}
        # This is all that the sandbox gets.
        self.login = Login(variables=variables, file=file, settings=login.settings)

    def read_keys(self) -> dict[str, str]:
        """Returns the real keys as they are now. One that cannot be read stays as it was.

        A login is missing or cut short for a moment while its owner rewrites it.
        """
        with suppress(AttemptError):
            fresh = _keys_of(self._agent.login())
            self._keys = {name: fresh.get(name, key) for name, key in self._keys.items()}
        return self._keys

    def _url_of(self, api: ModelApi, variables: Mapping[str, str]) -> str:
        name = next((name for name in api.url_variables if variables.get(name)), None)
        text = (variables[name] if name else api.url).strip()
        with suppress(ValueError):
            url = urlsplit(text)
            if url.scheme in ("http", "https") and url.hostname and url.port != 0:
                url.netloc.rpartition("@")[2].encode("idna")
                return text
        what = f"{name or 'The base URL'} of {self._agent.name}"
        raise AttemptError(ErrorKind.UNSUPPORTED, f"{what} must be an http:// or https:// URL.")


def _keys_of(login: Login) -> dict[str, str]:
    found = {name: value.strip() for name, value in login.variables.items() if value.strip()}
    return found | ({LOGIN_FILE: login.token} if login.token else {})


def _placeholder(key: str) -> str:
    kind = KEY_KIND.match(key)
    return f"{kind[0] if kind else ''}placeholder-{os.urandom(16).hex()}"


def _headers_in(text: str) -> dict[str, str]:
    """Returns the headers in lines of the form `Name: value`."""
    lines = (line.partition(":") for line in text.splitlines())
    return {name.strip(): value.strip() for name, colon, value in lines if colon}
