"""Which tokens the stand-in takes, and what each may call. `github_state` lists the sources."""

import base64
import json
import secrets
import time
from datetime import UTC, datetime
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.hashes import SHA256

from tests.support.github_loopback import Answer
from tests.support.github_state import APP, APP_ID, NAME, OWNER, ROLES, Refusal, State, found

PREFIXES = {"classic": "token-of-", "fine-grained": "github_pat_"}
INSTALLATION = 70
# By the start of an operation's name. Each is what "app-permissions" describes. [rest]
PERMISSIONS = {
    "actions/": "actions",
    "checks/": "checks",
    "git/": "contents",
    "issues/create-comment": "issues",
    "issues/get": "issues",
    "issues/list-for-repo": "issues",
    "pulls/": "pull_requests",
    "repos/get-combined-status": "statuses",
}


class Login(NamedTuple):
    user: str | None
    kind: str | None


class Access(State):
    def log_in(self, authorization):
        token = authorization.partition(" ")[2]
        for kind, prefix in PREFIXES.items():
            if token.startswith(prefix) and token.removeprefix(prefix) in ROLES:
                return Login(token.removeprefix(prefix), kind)
        if time.time() < self.app_tokens.get(token, 0):  # An expired one gets 401. [rest]
            return Login(APP, "installation")
        return Login(APP, "jwt") if self._is_the_apps(token) else Login(None, None)

    def _is_the_apps(self, token):
        """It is signed with RS256, names the app, and ends within ten minutes. [jwt]"""
        try:
            header, claims, signature = (
                base64.urlsafe_b64decode(part + "==") for part in token.split(".")
            )
            self.app_key.verify(signature, token.rpartition(".")[0].encode(), PKCS1v15(), SHA256())
        except (ValueError, InvalidSignature):
            return False
        header, claims, now = json.loads(header), json.loads(claims), time.time()
        is_current = claims["iat"] <= now < claims["exp"] <= now + 600
        return is_current and (header["alg"], claims["iss"]) == ("RS256", APP_ID)

    def admit(self, login, operation, call):
        """Rights are checked before the request itself is looked at. [assumed]"""
        # An app's own routes want a JWT [rest], and the others a token. [apps]
        if not login.user or operation.name.startswith("apps/") != (login.kind == "jwt"):
            raise Refusal(401, "Bad credentials")
        if (vars(call).get("owner", OWNER), vars(call).get("repo", NAME)) != (OWNER, NAME):
            raise Refusal(404, "Not Found")
        needed = next((p for at, p in PERMISSIONS.items() if operation.name.startswith(at)), None)
        granted = ROLES.get(login.user, "write")
        if login.kind != "classic":
            granted = self.withheld.get(needed, granted)
        # A fine-grained token cannot call the Checks API. [tokens]
        if login.kind == "fine-grained" and needed == "checks":
            granted = "none"
        if granted == "none" or (granted == "read" and operation.described["method"] != "get"):
            by = "integration" if login.user == APP else "personal access token"
            raise Refusal(403, f"Resource not accessible by {by}")  # [trouble]

    def apps_get_repo_installation(self, call):
        return found({"id": INSTALLATION} if self.is_installed else None)

    def apps_create_installation_access_token(self, call):
        """The token lasts an hour, and is of no fixed length. [rest]"""
        found(call.installation_id == INSTALLATION or None)
        token, end = f"ghs_{APP_ID}_{secrets.token_hex(60)}", int(time.time()) + self.token_lifetime
        self.app_tokens[token] = end
        expiry = datetime.fromtimestamp(end, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return Answer(201, {"token": token, "expires_at": expiry})
