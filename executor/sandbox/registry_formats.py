"""This module reduces a package manager's settings to those that concern registries.

Each format has an allow-list, since other settings may hold secrets of any name, or point at
caches that a sandbox cannot write. Logins are kept only if they are asked for.
"""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from urllib.parse import unquote
from xml.etree import ElementTree

from executor.process.environment import URL_LOGIN

# The keys of npm, pnpm, Yarn 1, pip, uv and go.
_SETTING = re.compile(
    r"""(@[\w.-]+:)?registry | disturl | [\w:-]*(mirror|binary[-_](host|site)) | strict-ssl
    | (//.*:)?cafile | ca(\[])? | replace-registry-host | fetch-[\w-]+ | legacy-peer-deps
    | ignore-scripts | min(imum)?-release-age | exclude-newer | audit | fund
    | (extra[-_]|no[-_])?index([-_]url|-strategy)? | find[-_]links | trusted[-_]host | cert
    | (default[-_])?timeout | retries | constraint | (only|no|prefer)[-_]binary
    | native-tls | system-certs | allow-insecure-host
    | GO(NO)?(PROXY|SUMDB) | GOPRIVATE | GOINSECURE""",
    re.VERBOSE,
)
_SECRET = re.compile(r"(//.*:)?_(auth|authToken|password)|token|npmAuth(Token|Ident)")
_WITH_SECRET = re.compile(r"(//.*:)?(username|email|always-auth|certfile|keyfile)|client[-_]cert")
_YARN = re.compile(
    r"npm(RegistryServer|Scopes|Registries|Auth(Token|Ident)|AlwaysAuth)|unsafeHttpWhitelist"
    r"|(httpsC|c)aFilePath|enable(StrictSsl|Scripts)"
)
_YARN_LOGIN = re.compile(r"""npmAuth(?:Token|Ident)["']?\s*:\s*["']?([^"'\s,}]*)""")
_CARGO = {
    "source": {"replace-with", "registry", "local-registry", "directory"},
    "registries": {"index", "protocol", "token"},
}
_CARGO_HTTP = ("cainfo", "check-revoke", "multiplexing", "timeout")
_MAVEN = ("mirrors", "profiles", "activeProfiles", "pluginGroups", "offline")
_MAVEN_PROFILE = ("id", "activation", "repositories", "pluginRepositories")
_REFERENCE = re.compile(r"\$\{(?:env\.)?(\w+)(?::?-([^}]*)|\?)?}")


class Reducer:
    """Reduces files of settings, each by the method for its format."""

    def __init__(self, env: Mapping[str, str], *, with_logins: bool) -> None:
        self._env, self._with_logins = env, with_logins
        self.logins: list[str] = []  # Each that was met, whether or not it was kept.

    def lines(self, text: str) -> str:
        """Reduces a file with a key on each line, which indented URLs and paths may continue."""
        kept, is_kept, depth = [], False, 0
        for line in text.splitlines():
            if not (bare := line.strip()) or bare[0] in "#;":
                continue
            indent = len(line) - len(line.lstrip())
            key, value = _split(bare)
            if re.fullmatch(r"\[\w+]", bare):
                is_kept, depth = True, len(line)
            elif indent <= depth or ("=" in bare and not re.match(r"\w+://", bare)):
                is_kept, depth = self._keeps(key, value), indent
            if is_kept:
                kept.append(f"{self._value(line)}\n")
        return "".join(kept)

    def yarn(self, text: str) -> str:
        """Reduces a `.yarnrc.yml`. A login that is left out is left empty, as its table stays."""
        kept, is_kept, dropped_at = [], False, None
        for line in text.splitlines():
            if not (bare := line.strip()) or bare[0] == "#":
                continue
            indent = len(line) - len(line.lstrip())
            if not indent and bare[0] != "-":
                is_kept = bool(_YARN.fullmatch(bare.partition(":")[0].strip("\"' ")))
            if not is_kept or (dropped_at is not None and indent > dropped_at):
                continue
            line, dropped_at = self._value(line), None
            self.logins += (logins := _YARN_LOGIN.findall(line))
            if logins and not self._with_logins:
                key = line.partition(": ")[0].rstrip(":")
                line, dropped_at = f'{key}: ""' if _YARN_LOGIN.match(bare) else "", indent
            elif not self._with_logins:
                line = re.sub(r"(npmAlwaysAuth: *)true", r"\1false", line)
            kept.append(f"{line}\n")
        return "".join(kept)

    def uv(self, text: str) -> str:
        table = tomllib.loads(text)
        pip = {key: each for key, each in table.get("pip", {}).items() if _SETTING.fullmatch(key)}
        kept = {key: each for key, each in table.items() if _SETTING.fullmatch(key)}
        return self._toml(kept | {"pip": pip})

    def cargo(self, text: str, credentials: str = "") -> str:
        """Reduces cargo's settings, and adds its tokens for registries other than crates.io."""
        table = tomllib.loads(text)
        for name, login in tomllib.loads(credentials).get("registries", {}).items():
            if name in table.get("registries", {}):
                table["registries"][name] |= login
        kept: dict[str, object] = {
            part: {name: self._of_cargo(each, keys) for name, each in table.get(part, {}).items()}
            for part, keys in _CARGO.items()
        }
        kept["http"] = {k: each for k, each in table.get("http", {}).items() if k in _CARGO_HTTP}
        if self._with_logins:
            kept["registry"] = {"global-credential-providers": ["cargo:token"]}
        return self._toml(kept)

    def maven(self, text: str) -> str:
        root = ElementTree.fromstring(text)
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        root.attrib.clear()
        for name in ("password", "passphrase", "value"):
            self.logins += (self._value(e.text or "") for e in root.iterfind(f"servers//{name}"))
        wanted = (*_MAVEN, "servers") if self._with_logins else _MAVEN
        root[:] = [part for part in root if part.tag in wanted]
        for profile in root.iterfind("profiles/profile"):
            profile[:] = [part for part in profile if part.tag in _MAVEN_PROFILE]
        for element in root.iter():
            element.text = element.text and self._value(element.text)
        return ElementTree.tostring(root, encoding="unicode")

    def _of_cargo(self, table: dict[str, str], keys: set[str]) -> dict[str, str]:
        wanted = {key: value for key, value in table.items() if key in keys}
        return {k: value for k, value in wanted.items() if k != "token" or self._keeps(k, value)}

    def _keeps(self, key: str, value: str) -> bool:
        if _SECRET.fullmatch(key):
            self.logins.append(self._value(value).strip("\"'"))
        elif not _WITH_SECRET.fullmatch(key):
            return bool(_SETTING.fullmatch(key))
        return self._with_logins

    def _value(self, text: str) -> str:
        """Fills in `${NAME}` and `~/`, which differ inside, and keeps or drops URLs' logins."""
        text = _REFERENCE.sub(lambda found: self._env.get(found[1], found[2] or ""), text)
        text = re.sub(r"""(?<![^\s="'])~(?=/)""", lambda _: self._env.get("HOME", "~"), text)
        for login in re.findall(URL_LOGIN, text):
            secret = login.removesuffix("@").split(":", 1)[-1] or login.removesuffix(":@")
            self.logins += (secret, unquote(secret))
        return text if self._with_logins else re.sub(URL_LOGIN, "", text)

    def _toml(self, table: Mapping[str, object]) -> str:
        return "".join(f"{pair}\n" for pair in self._pairs({k: v for k, v in table.items() if v}))

    def _pairs(self, table: Mapping[str, object]) -> Iterator[str]:
        return (f"{self._inline(key)} = {self._inline(value)}" for key, value in table.items())

    def _inline(self, value: object) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(self._pairs(value))}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self._inline, value))}]"
        plain = self._value(value) if isinstance(value, str) else value
        return json.dumps(plain, ensure_ascii=False, default=str)


def _split(line: str) -> tuple[str, str]:
    """Splits `key=value`, `key: value` and `"key" value`."""
    key, *value = re.split(r"\s*=\s*|:?\s+", line, maxsplit=1)
    return key.strip("\"'"), "".join(value)
