import hmac
import json
import os
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from executor.agents.installed import Agent
from executor.agents.state import Pause
from executor.config.settings import Settings
from executor.model.errors import InputError
from executor.model.exchange import Blocker, BlockerKind, Host, Report, Request
from executor.monitoring import metrics, webhook
from executor.queue.store import notices
from executor.queue.store.opening import open_store
from tests.queue.backends import emptied_database
from tests.queue.cast import FakeHost, failure, job
from tests.server.conftest import ask, smoke
from tests.support.postgres import _free_port
from tests.support.server import Server
from tests.support.waiting import until


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            (server.taken if server.status == 200 else server.refused).append((self.headers, body))
            self.send_response(server.status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.taken, server.refused = 200, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hush"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_endings_are_signed_kept_for_the_next_run_and_history_is_not_sent(host, receiver):
    with host.queue() as queue:
        queue.cancel([host.submit("true")])
    (host.folder / "url").write_text(receiver.url + "\r\n")
    (host.folder / "secret").write_text("sesame\n")
    host.configure('[[notify]]\nurl_file = "url"\nsecret_file = "secret"\n')
    assert {host.folder / "url", host.folder / "secret"} <= set(host.settings.private_files)
    good, bad = host.submit("true"), host.submit("false", max_attempts=2)
    dependent = host.submit("true", after=[bad])
    receiver.status = 500
    said = host.once(code=None).stderr
    assert "notify[0]: HTTP 500" in said and "hush" not in said
    receiver.status = 200
    until(lambda: host.once(code=None) and len(receiver.taken) >= 3)
    told = sorted((e["job_id"], e["event"]) for e in (json.loads(b) for _, b in receiver.taken))
    assert told == [(good, "succeeded"), (bad, "failed"), (dependent, "failed")]
    for headers, body in receiver.taken:
        signed = headers["X-Executor-Timestamp"].encode() + b"." + body
        digest = hmac.digest(b"sesame", signed, "sha256").hex()
        assert headers["X-Executor-Signature"] == f"sha256={digest}"


def test_a_hung_command_holds_up_neither_jobs_nor_metrics_and_leaves_nothing(host):
    told, pid, port = host.folder / "told", host.folder / "pid", _free_port()
    script = f"cat >> '{told}'; setsid sleep 600 & echo $! > '{pid}'; wait"
    entry = f'[[notify]]\ncommand = {json.dumps(["sh", "-c", script])}\nevents = ["failed"]\n'
    host.configure(entry, metrics=f"127.0.0.1:{port}")
    supervisor = host.start()
    host.finish("true")
    bad = host.finish("false", max_attempts=1)["id"]
    until(lambda: pid.exists() and pid.read_text())
    host.finish("true")
    with requests.Session() as session:
        session.trust_env = False
        for _ in range(2):
            seen = samples(session.get(f"http://127.0.0.1:{port}/metrics", timeout=60).text)
            assert seen["executor_jobs", "succeeded"] == 2
            assert seen["executor_attempts_total", "none"] == 2
            assert seen["executor_attempt_duration_seconds_bucket", "+Inf"] == 3
            assert seen[("executor_slots",)] == 4
    supervisor.terminate()
    supervisor.wait(60)
    assert json.loads(told.read_text())["job_id"] == bad
    until(lambda: not os.path.exists(f"/proc/{int(pid.read_text())}"))


def test_a_killed_courier_takes_its_command_with_it(host):
    pid = host.folder / "pid"
    command = ["sh", "-c", f"setsid sleep 600 & echo $! > '{pid}'; wait"]
    host.configure(f"[[notify]]\ncommand = {json.dumps(command)}\n")
    supervisor = host.start()
    host.finish("true")
    sleeper = psutil.Process(int(until(lambda: pid.exists() and pid.read_text())))
    next(each for each in sleeper.parents() if each.ppid() == supervisor.pid).kill()
    until(lambda: not sleeper.is_running())


@pytest.mark.parametrize("kind", ["pause", "daily_cap"])
def test_a_pause_that_the_release_told_of_is_not_told_again_but_the_next_is(
    host, remote, receiver, kind
):
    agent_table = '[agents.a]\nargv = ["true"]\nmax_daily_cost = 1\n'
    host.configure(f'{agent_table}[[notify]]\nurl = "{receiver.url}"\nevents = ["agent_paused"]\n')
    host.env["TZ"] = "EAST-5:45"
    host.once()
    agent = Agent("a", host.settings)
    if kind == "pause":
        agent.state.begin_pause(Pause(4102444800.9, "usage limit", agent.login_fingerprint()))
        as_released = "2100-01-01 05:45:00"
    else:
        agent.state.add_spending(2)
        del host.env["TZ"]
        as_released = time.strftime("%F")
    with closing(open_store(host.settings)) as store, store.transaction(write=True) as tx:
        notices.note_pause(tx, host.home.host_id.read_text(), "a", as_released)
    host.submit(repo=remote.url, agent="a", prompt="Do the work.")

    assert "a is paused until" in host.once().stderr
    assert receiver.taken == []

    agent.state.begin_pause(Pause(1e15, "a later limit", agent.login_fingerprint()))
    host.once()
    [event] = (json.loads(body) for _, body in receiver.taken)
    assert (event["agent"], event["message"][-13:]) == ("a", "a later limit")


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"])
def test_two_servers_tell_once_of_a_cancel_a_lapsed_lease_and_a_pause(
    tmp_path, receiver, backend, request
):
    url = emptied_database(request.getfixturevalue("postgres")) if backend != "sqlite" else None
    config = f'[[notify]]\nurl = "{receiver.url}"\n'
    with Server(tmp_path, url, config=config) as one, Server(tmp_path, url, config=config) as two:
        pause = Blocker(BlockerKind.DAILY_CAP, "Any words.", "agent:claude")
        offers = frozenset({"type:*", "type:smoke"})
        worker = Host(id="a", name="a", boot_id="b", offers=offers, blockers=(pause,))
        job = {"type": "smoke", "max_attempts": 1}
        assert ask(one, "POST", "/v1/jobs", one.token("submit"), json=job).ok
        with closing(open_store(one.settings)) as store:
            store.cancel([smoke(one, "none")])
            store.exchange(Request(host=worker, lease_seconds=0.01, retry_delay=0, wanted=1))
        until(lambda: len(receiver.taken) >= 3)
        seen = samples(ask(two, "GET", "/metrics", two.token("read")).text)
        assert seen["executor_paused_agents", "claude"] == 1
        assert seen["executor_attempts_total", "lease_lost"] == 1
        assert ask(two, "GET", "/metrics").status_code == 401
    kinds = sorted(json.loads(body)["event"] for _, body in receiver.taken)
    assert kinds == ["agent_paused", "cancelled", "failed"]


def test_a_jobs_words_reach_slack_only_as_escaped_plain_text(host, receiver):
    host.configure(f'[[notify]]\nurl = "{receiver.url}"\n')
    event = {"summary": "Job 1 failed", "host": None, "message": "<!channel>" + "&" * 5000}
    assert webhook.post(host.settings.notify[0], event) is None
    body = json.loads(receiver.taken[0][1])
    shown = body["blocks"][0]["text"]
    assert (body["text"], shown["type"]) == ("Job 1 failed", "plain_text")
    assert "&lt;!channel&gt;" in shown["text"] and len(shown["text"]) <= 3000


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("[[notify]]\n", "exactly one of"),
        ('[[notify]]\nurl = "ftp://hush"', "must be a URL"),
        ('[[notify]]\ncomand = ["x"]', "did you mean 'command'"),
        ('[[notify]]\ncommand = ["x"]\nevents = ["done"]', "agent_paused"),
        ('[notify]\nurl = "http://hush"', "must be a list"),
        ('metrics = "9642"', "an address such as"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause_and_without_the_url(host, written, cause):
    host.configure(written)
    with pytest.raises(InputError, match=cause) as refusal:
        _ = host.settings
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"])
def test_a_retry_that_fell_due_ages_though_no_host_asks_for_work(tmp_path, backend, request):
    url = emptied_database(request.getfixturevalue("postgres")) if backend != "sqlite" else None
    with closing(open_store(Settings(home=tmp_path, database=url))) as store:
        age, fake = "executor_oldest_ready_job_age_seconds", FakeHost(store, "alpha")
        store.submit([job(max_attempts=2)])
        fake.exchange(
            reports=[Report(lease=fake.claim().lease, outcome=failure())], retry_delay=0.2
        )
        until(lambda: metrics.QueueMetrics(store).get_sample_value(age) > 0)
