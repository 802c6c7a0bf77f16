import json
import re
import socket

import pytest

from executor.model.evidence import Phase
from executor.model.exchange import Answer, Heartbeat, LogPiece, Report
from executor.model.outcome import Outcome
from executor.queue.protocol import TokenRefused
from executor.server.app import ROUTES
from executor.server.routing import API_PATHS, LARGE_BODY, SMALL_BODY
from tests.server.conftest import ask, request, smoke

ROLES = ("host", "submit", "read")
PUBLIC = {"GET /healthz"}
ALLOWED = {
    "host": ["POST /v1/exchange", "POST /v1/exchange/2", "POST /v1/intake"],
    "submit": [
        f"POST /v1/{p}"
        for p in (
            "jobs",
            "submissions",
            "submissions/2",
            "cancel",
            "retry",
            "hold",
            "drain",
            "pause",
            "say",
            "answer",
            "rehearsals",
            "batches",
            "batch/cancel",
            "batch/retry",
        )
    ],
    "host submit": ["POST /v1/forget", "POST /v1/discard"],
    "submit read": [
        "GET /metrics",
        "GET /v1/schedules",
        "GET /v1/schedule-records",
        "GET /v1/jobs/{id}/attempts/{attempt}/log",
        "GET /v1/jobs/{id}/attempts/{attempt}/diff",
        "GET /v1/jobs/{id}/diff",
    ],
    "host submit read": [
        *(f"GET /v1/{p}" for p in ("jobs", "jobs/{id}", "records", "records/{id}", "counts")),
        *(f"GET /v1/{p}" for p in ("hosts", "expired", "unpublished", "totals", "openapi.json")),
        *(f"GET /v1/{p}" for p in ("flagged", "published", "batches", "batch", "batch/states")),
        *(f"POST /v1/{p}" for p in ("states", "fates", "news", "parts")),
    ],
}


def test_each_route_serves_its_roles_and_nobody_else(server):
    routes = {f"{each.method} {each.path}" for each in ROUTES if each.path.startswith(API_PATHS)}
    allowed = {route: roles.split() for roles, some in ALLOWED.items() for route in some}
    assert routes == allowed.keys() | PUBLIC
    valid = {role: server.token(role) for role in ROLES}
    revoked = [server.token(role, f"old-{role}") for role in ROLES]
    for role, token in zip(ROLES, revoked, strict=True):
        assert ask(server, "GET", "/v1/counts", token).ok
        assert server.command("token", "revoke", f"old-{role}").returncode == 0
    for route, roles in allowed.items():
        method, path = re.sub(r"{\w+}", "1", route).split()
        for token in (None, "made-up", *revoked):
            assert ask(server, method, path, token).status_code == 401, route
        for role, token in valid.items():
            expected = (200, 400, 404) if role in roles else (403,)
            assert ask(server, method, path, token).status_code in expected, (route, role)
    assert ask(server, "GET", "/healthz").json() == {"status": "ok"}


def test_a_token_is_shown_once_and_refused_from_its_revocation_on(server, connect):
    printed = server.command("token", "create", "laptop", "--role", "host").stdout
    assert re.fullmatch(r"\S+\n", printed)
    queue = connect(server.url, secret := printed.strip())
    queue.exchange(request("laptop", "none"))
    assert server.command("token", "create", "laptop", "--role", "read").returncode == 2
    server.command("token", "revoke", "laptop")
    with pytest.raises(TokenRefused, match="revoked"):
        queue.exchange(request("laptop", "none"))
    listing = server.command("token", "list", "--json").stdout
    assert next(row for row in json.loads(listing) if row["name"] == "laptop")["revoked_at"]
    stored = b"".join(path.read_bytes() for path in server.folder.rglob("*") if path.is_file())
    assert secret.encode() not in stored + listing.encode()


def test_a_host_cannot_touch_anothers_attempt_even_with_its_id_and_lease(server, connect):
    job_id = smoke(server, "owned")
    owner, other = (connect(server.url, server.token("host")) for _ in range(2))
    lease = owner.exchange(request("alpha", "owned", wanted=1)).claims[0].lease
    said = {
        "heartbeats": [Heartbeat(lease=lease, phase=next(iter(Phase)))],
        "logs": [LogPiece(lease=lease, offset=0, data=b"\xff text")],
        "reports": [Report(lease=lease, outcome=Outcome())],
    }
    assert other.exchange(request("alpha", "owned", heartbeats=[])).forgotten == []
    for part, content in said.items():
        reply = other.exchange(request("alpha", "owned", **{part: content}))
        assert Answer.ACCEPTED not in reply.answers.values()
        assert not reply.log_sizes
    assert owner.get(job_id).attempts[0].outcome is None
    reader = server.token("read")
    for path in ("jobs", "records", "hosts"):
        assert lease.token not in ask(server, "GET", f"/v1/{path}", reader).text
    assert owner.exchange(request("alpha", "owned", **said)).answers[lease.token] == "accepted"
    assert connect(server.url, reader).read_log(job_id, 1, 0) == b"\xff text"


def test_a_host_cannot_forget_what_the_server_keeps(server, connect):
    host, operator = (connect(server.url, server.token(role)) for role in ("host", "submit"))
    operator.cancel(ids := [smoke(server, "kept")])
    assert host.forget(ids, 0) == []
    assert operator.forget(ids, 0) == ids


@pytest.mark.parametrize(("path", "limit"), [("cancel", SMALL_BODY), ("jobs", LARGE_BODY)])
def test_the_token_and_then_the_size_are_judged_before_a_body_is_read(server, path, limit):
    for token, status in [("made-up", b"401"), (server.token("submit"), b"413")]:
        with socket.create_connection(("127.0.0.1", server.port), 30) as line:
            head = f"POST /v1/{path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"
            line.sendall(f"{head}Content-Length: {limit + 1}\r\n\r\n".encode())
            assert line.recv(4096).split()[1] == status


def test_a_body_of_undeclared_size_is_limited_too(server):
    chunks = iter([b" " * SMALL_BODY, b"{}"])
    assert ask(server, "POST", "/v1/cancel", server.token("submit"), data=chunks).status_code == 413
