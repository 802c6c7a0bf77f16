"""GitHub's published OpenAPI description, as the judge of every request and reply."""

import functools
import json
import re
import threading
import zlib
from pathlib import Path
from urllib.parse import unquote

from openapi_schema_validator import OAS30Validator, oas30_format_checker

from tests.support.programs import unavailable

TOOLS = Path(__file__).parents[2] / ".tools/github"
DESCRIPTION = TOOLS / "node_modules/@octokit/openapi/generated/api.github.com.json"
OPERATIONS = (
    "actions/download-job-logs-for-workflow-run",
    "actions/get-job-for-workflow-run",
    "actions/list-jobs-for-workflow-run",
    "actions/list-workflow-runs-for-repo",
    "actions/re-run-workflow-failed-jobs",
    "apps/create-installation-access-token",
    "apps/get-repo-installation",
    "checks/get",
    "checks/list-for-ref",
    "git/create-ref",
    "git/delete-ref",
    "issues/add-labels",
    "issues/create-comment",
    "issues/delete-comment",
    "issues/get",
    "issues/list-comments",
    "issues/list-events",
    "issues/list-for-repo",
    "issues/list-labels-for-repo",
    "issues/update-comment",
    "pulls/create",
    "pulls/create-reply-for-review-comment",
    "pulls/delete-review-comment",
    "pulls/get",
    "pulls/list",
    "pulls/list-review-comments",
    "pulls/list-reviews",
    "pulls/merge",
    "pulls/request-reviewers",
    "pulls/update",
    "pulls/update-review-comment",
    "repos/get",
    "repos/get-branch",
    "repos/get-branch-rules",
    "repos/get-collaborator-permission-level",
    "repos/get-combined-status-for-ref",
    "repos/list-activities",
)
# Any operation may answer these, though few list them.
GENERAL_ERRORS = (401, 403, 404, 429, 502)
BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}
FORMATS = {"date-time": "2020-01-01T00:00:00Z", "uri": "https://example.invalid/"}


class Violation(AssertionError):
    pass


class Operation:
    def __init__(self, described):
        self.name, self.described = described["operationId"], described
        self.pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", described["path"])
        if self.name.startswith("git/"):  # A ref is the one parameter that holds slashes.
            self.pattern = self.pattern.replace("<ref>[^/]+", "<ref>.+")

    def read_request(self, path, query, body):
        """Gives the parameters, typed and with their defaults."""
        in_path = re.fullmatch(self.pattern, path).groupdict()
        given = query | {name: unquote(value) for name, value in in_path.items()}
        schemas = {p["name"]: p["schema"] for p in self.described["parameters"]}
        values = {name: s["default"] for name, s in schemas.items() if "default" in s}
        for name, text in given.items():
            is_number = schemas.get(name, {}).get("type") == "integer" and text.isdecimal()
            values[name] = int(text) if is_number else text
        self._validate({"properties": schemas, "additionalProperties": False}, values)
        expected = self.described.get("requestBody", {})
        if body is not None or expected.get("required"):
            schema = _json_schema(expected) or {"not": {}}
            self._validate(schema | {"additionalProperties": "oneOf" in schema}, body)
        return values

    def reply_schema(self, status):
        if str(status) in self.described["responses"]:
            return _json_schema(self.described["responses"][str(status)])
        if status not in GENERAL_ERRORS:
            raise Violation(f"{self.name} never answers {status}")
        return _extract()["error"]

    def check_reply(self, status, body):
        self._validate(self.reply_schema(status) or {"enum": [None], "nullable": True}, body)

    def _validate(self, schema, value):
        for error in OAS30Validator(schema, format_checker=oas30_format_checker).iter_errors(value):
            raise Violation(f"{self.name}: {error.json_path}: {error.message[:300]}")


def find_operation(method, path):
    for operation in operations():
        if operation.described["method"] == method.lower() and re.fullmatch(
            operation.pattern, path
        ):
            return operation
    raise Violation(f"no operation is {method} {path}")


def complete(schema, value):
    """Adds the required fields that no test cares about, and refuses those that GitHub lacks."""
    if isinstance(value, list):
        return [complete(schema["items"], item) for item in value]
    if isinstance(value, dict) and "event" in value:  # Each kind of an issue's event has a schema.
        title = f"{value['event'].title()} Issue Event"
        schema = next((each for each in schema.get("anyOf", ()) if each["title"] == title), schema)
    if not isinstance(value, dict) or "properties" not in (schema or {}):
        return value
    fields = schema["properties"]
    if invented := value.keys() - fields.keys():
        raise Violation(f"{schema.get('title')} has no {invented}")
    blanks = {
        name: _blank(fields[name]) for name in schema.get("required", []) if name not in value
    }
    return blanks | {name: complete(fields[name], item) for name, item in value.items()}


def _blank(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if choices := schema.get("oneOf") or schema.get("anyOf"):
        return _blank(choices[0])
    if schema.get("nullable"):
        return None
    return FORMATS.get(schema.get("format")) or BLANKS.get(schema["type"], complete(schema, {}))


def _json_schema(described):
    return described.get("content", {}).get("application/json", {}).get("schema")


@functools.cache
def operations():
    return [Operation(described) for described in _extract()["operations"]]


@functools.cache
def _extract():
    """The whole description is slow to read, so the part in use is kept beside it."""
    if not DESCRIPTION.exists():
        unavailable("GitHub's OpenAPI description, which scripts/test installs")
    key = zlib.crc32(Path(__file__).read_bytes() + str(DESCRIPTION.stat().st_mtime).encode())
    kept = TOOLS / f"extract-{key}.json"
    if not kept.exists():
        draft = kept.with_suffix(f".{threading.get_native_id()}")  # Each request has a thread.
        draft.write_text(json.dumps(_part_in_use(json.loads(DESCRIPTION.read_bytes()))))
        draft.replace(kept)
    return json.loads(kept.read_bytes())


def _part_in_use(whole):
    def inlined(node):
        if isinstance(node, list):
            return [inlined(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inlined(functools.reduce(dict.get, node["$ref"].split("/")[1:], whole))
        if node.get("nullable") and "enum" in node:  # GitHub leaves null out of such lists.
            node = node | {"enum": [*node["enum"], None]}
        whole_node = {key: inlined(item) for key, item in node.items() if key != "examples"}
        if node.get("nullable") is True and {"allOf", "anyOf"} & node.keys():  # And out of these.
            return {"anyOf": [{"enum": [None], "nullable": True}, whole_node]}
        return whole_node

    used = [
        described | {"path": path, "method": method}
        for path, methods in whole["paths"].items()
        for method, described in methods.items()
        if described["operationId"] in OPERATIONS
    ]
    return inlined({"operations": used, "error": whole["components"]["schemas"]["basic-error"]})
