import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import trustme

from executor.queue.db.protocol import TABLES
from executor.queue.store import sessions as stored
from executor.queue.store.opening import open_store
from executor.queue.store.tokens import digest_of
from executor.server.app import ROUTES
from executor.server.dashboard import sessions
from executor.server.routing import API_PATHS
from tests.dashboard.conftest import Visitor
from tests.dashboard.night import Night
from tests.queue.cast import job
from tests.support.server import Server

PUBLIC = {"GET /sign-in", "POST /sign-in"}
PAGES = [each for each in ROUTES if not each.path.startswith(API_PATHS)]


def everything_in(store):
    """Less the sessions, and what the server itself notes of its clock."""
    tables = [table for table in TABLES if table not in ("sessions", "clocks")]
    return store.read(lambda tx: {table: tx.rows(f"SELECT * FROM {table}") for table in tables})


def is_turned_away(answer):
    return answer.status_code == 303 and answer.headers["location"].startswith("/sign-in")


def test_a_read_token_changes_nothing_through_any_route(server, store):
    night = Night(store)
    ids = night.all()
    fields = {"host": night.host.identity.id, "name": "bump", "text": "Hi", "command": "true"}
    token = server.token("read")
    stranger, reader = Visitor(server), Visitor(server, token)
    reader.headers["Authorization"] = f"Bearer {token}"
    assert reader.get("/metrics").ok  # The first reading adds ended attempts to the running totals.
    before, answered = everything_in(store), set()
    for each in ROUTES:
        line = f"{each.method} {each.path}"
        if line in (*PUBLIC, "POST /sign-out", "POST /v1/parts"):
            continue
        for job_id in ids.values() if "{id}" in each.path else [1]:
            path = re.sub(r"{.*?}", "1", each.path.replace("{id}", str(job_id)))
            if each.method == "GET":
                answer = reader.get(path)
            elif each in PAGES:
                answer = reader.send_form(path, **fields)
            else:
                answer = reader.post(path, json={"ids": [job_id]})
            assert answer.status_code < 500, line
            if each.method == "POST" and answer.status_code != 403:
                answered.add(each.path)
        if each in PAGES:
            assert is_turned_away(stranger.request(each.method, path)), line
    assert answered == {"/v1/states", "/v1/fates", "/v1/news"}  # These only ask.
    assert everything_in(store) == before
    for path in ("/", "/jobs", "/hosts", "/batch?name=bump", f"/jobs/{ids['question']}"):
        page = reader.get(path)
        assert re.findall(r'method="post" action="(.*?)"', page.text) == ["/sign-out"], path
        assert page.headers["content-security-policy"].startswith("default-src 'none';")


def test_a_form_is_taken_only_from_the_sessions_own_pages(server, store):
    [job_id] = store.submit([job()])
    stranger = Visitor(server)
    reader, operator = (Visitor(server, server.token(role)) for role in ("read", "submit"))
    assert stranger.send_form("/sign-in", token=server.token("host")).status_code == 403
    elsewhere = [{"Origin": o} for o in ("http://127.0.0.1:1", "null", "http://[", None)]
    elsewhere.append({"Sec-Fetch-Site": "same-site"})
    for path in (each.path.format(id=job_id) for each in PAGES if each.method == "POST"):
        for headers in elsewhere:
            assert operator.send_form(path, headers, token="any").status_code == 403, path
        for key in ("", "é", reader.form_key):
            assert operator.send_form(path, form_key=key).status_code == 403, path
    assert store.get(job_id).state == "queued"
    done = operator.send_form(f"/jobs/{job_id}/cancel", back="//example.invalid")
    assert (done.headers["location"], store.get(job_id).state) == ("/", "cancelled")


def test_a_form_sent_to_two_servers_at_once_acts_once(postgres, tmp_path):
    url = postgres.fresh_database()
    with (
        Server(tmp_path / "a", url) as one,
        Server(tmp_path / "b", url) as two,
        closing(open_store(one.settings)) as store,
        ThreadPoolExecutor() as pool,
    ):
        ids = (night := Night(store)).all()
        first, second = Visitor(one, one.token("submit")), Visitor(two)
        second.cookies, second.form_key = first.cookies.copy(), first.form_key

        def twice(path, **fields):
            sent = [pool.submit(v.send_form, path, once="same", **fields) for v in (first, second)]
            assert [each.result().status_code for each in sent] == [303, 303], path

        twice("/submit", command="true")
        twice(f"/jobs/{ids['timeout']}/retry")
        twice(f"/jobs/{ids['question']}/answer", text="Even.")
        twice(f"/jobs/{ids['running']}/say", text="Be brief.")
        twice(f"/jobs/{ids['running']}/say", text="Be kind.")  # Other words are another action.
        twice("/hosts/pause", host=night.host.identity.id)
        assert len(store.jobs()) == len(ids) + 1
        assert store.get(ids["timeout"]).job.timeout == 3600
        assert [len(store.get(ids[name]).messages) for name in ("question", "running")] == [1, 2]
        assert night.host.exchange().pause.number == 1


def test_a_session_ends_with_its_token_and_is_good_for_nothing_else(server, store):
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

    leaving = Visitor(server, token)
    copy = leaving.cookies[sessions.COOKIE]
    leaving.send_form("/sign-out")
    with store.transaction(write=True) as tx:
        link = stored.begin(tx, stored.Kind.LINK, digest_of(token))
        tx.now -= stored.LIFETIMES[stored.Kind.COOKIE]
        expired = stored.begin(tx, stored.Kind.COOKIE, digest_of(token))
    assert all(map(is_refused, [copy, link, expired, digest_of(cookie), digest_of(token)]))
    assert Visitor(server).send_form("/sign-in", code=cookie).status_code == 403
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
