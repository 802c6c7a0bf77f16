import time

import trustme

from executor.queue.store.tokens import digest_of
from executor.server.app import ROUTES
from executor.server.dashboard import sessions
from executor.server.routing import API_PATHS
from tests.dashboard.conftest import Visitor
from tests.support.server import Server

PUBLIC = {"GET /sign-in", "POST /sign-in"}
READING = ["GET /", "GET /jobs/{id}", "GET /hosts", "GET /cost", "POST /sign-out"]
ACTING = ["POST /jobs/{id}/cancel", "POST /jobs/{id}/retry", "POST /hosts/drain"]


def visit(visitor, route):
    method, path = route.format(id=1).split()
    return visitor.get(path) if method == "GET" else visitor.send_form(path)


def is_turned_away(answer):
    return answer.status_code == 303 and answer.headers["location"].startswith("/sign-in")


def test_each_route_serves_its_roles_and_only_from_its_own_pages(server, host):
    pages = {f"{each.method} {each.path}" for each in ROUTES if not each.path.startswith(API_PATHS)}
    assert pages == {*PUBLIC, *READING, *ACTING}
    job = host.submit(type="smoke")
    stranger = Visitor(server)
    reader, operator = (Visitor(server, server.token(role)) for role in ("read", "submit"))
    assert stranger.send_form("/sign-in", token=server.token("host")).status_code == 403
    for route in READING + ACTING:
        assert is_turned_away(visit(stranger, route)), route
    for route in ACTING:
        assert visit(reader, route).status_code == 403, route
        path = route.format(id=job).split()[1]
        assert operator.get(path).status_code == 405
        for key in ("", "é", reader.form_key):
            assert operator.send_form(path, form_key=key).status_code == 403
    elsewhere = [{"Origin": o} for o in ("http://127.0.0.1:1", "null", "http://[", None)]
    for headers in [*elsewhere, {"Sec-Fetch-Site": "same-site"}]:
        assert operator.send_form(f"/jobs/{job}/cancel", headers).status_code == 403
        assert (
            stranger.send_form("/sign-in", headers, token=server.token("read")).status_code == 403
        )
    assert host.show(job)["state"] == "queued"
    assert operator.send_form(f"/jobs/{job}/cancel").status_code == 303
    assert host.show(job)["state"] == "cancelled"
    for route in READING[:-1]:
        page = visit(reader, route)
        assert page.status_code == 200
        assert page.headers["content-security-policy"].startswith("default-src 'none';")


def test_a_session_ends_with_its_token_and_is_good_for_nothing_else(server):
    token = server.token("submit", "desk")
    visitor = Visitor(server, token)
    cookie = visitor.cookies[sessions.COOKIE]
    assert visitor.get("/").status_code == 200
    assert token not in cookie
    assert token.encode().hex() not in cookie
    for headers in ({}, {"Authorization": f"Bearer {cookie}"}):
        assert visitor.get("/v1/counts", headers=headers).status_code == 401
    assert visitor.get("/v1/nothing").json() == {"error": "Not Found"}

    def is_refused(value):
        return is_turned_away(Visitor(server).get("/", cookies={sessions.COOKIE: value}))

    expired = sessions.begin("desk", token, time.time() - sessions.LIFETIME - 1)
    prolonged = expired.replace("desk:", "desk:9", 1)
    from_the_database = sessions.begin("desk", digest_of(token), time.time())
    assert all(map(is_refused, [expired, prolonged, from_the_database, digest_of(token)]))
    assert not is_refused(cookie)
    server.command("token", "revoke", "desk")
    assert is_refused(cookie)
    server.token("submit", "desk")
    assert is_refused(cookie)

    token = server.token("read")
    for wanted in ("//example.invalid", "/\\example.invalid", "https://example.invalid"):
        answer = visitor.send_form("/sign-in", token=token, next=wanted)
        assert answer.headers["location"] == "/"
    assert {"HttpOnly", "SameSite=lax"} <= set(answer.headers["set-cookie"].split("; "))
    assert "Secure" not in answer.headers["set-cookie"]
    proxied = {"Origin": server.url.replace("http:", "https:")}
    assert "; Secure" in visitor.send_form("/sign-in", proxied, token=token).headers["set-cookie"]


def test_a_session_begun_under_tls_is_secure_and_holds_on_another_server(server, tmp_path):
    authority, ca_file, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    with Server(server.folder, options=["--tls-cert", pem, "--tls-key", pem]) as other:
        visitor = Visitor(other)
        visitor.verify = str(ca_file)
        visitor.send_form("/sign-in", token=server.token("read"))
    [cookie] = visitor.cookies
    assert cookie.secure
    assert Visitor(server).get("/", cookies={cookie.name: cookie.value}).status_code == 200
