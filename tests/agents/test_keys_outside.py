"""The real agents, and any other, reach their model with no key in the sandbox."""

import json
import shlex
import ssl
import sys
import threading

import psutil
import pytest
import trustme

from executor.agents.state import AgentState
from tests.support import agents, model_dialects
from tests.support.claude_jobs import ANSWER_COST, ClaudeJobs
from tests.support.codex_jobs import CodexJobs
from tests.support.logins import configure_without_key, keys_heard, log_in
from tests.support.model_server import ModelServer
from tests.support.model_steps import Raw, Say, Shell, Stall, Write
from tests.support.waiting import until

CODEX_ANSWER_COST = 0.01  # At the published prices of its default model.
# This asks the model as a program of the user's would, and prints the status.
ASK = """
import json, os, sys, urllib.request
url, key, path, marker = sys.argv[1:]
body = json.dumps({"model": "claude-opus-5-6", "stream": True, "text": marker}).encode()
request = urllib.request.Request(os.environ[url] + path, body, {"x-api-key": os.environ[key]})
with urllib.request.urlopen(request) as answer:
    print(answer.read().decode())
"""


def ask(url, key, path, script):
    return shlex.join([sys.executable, "-c", ASK, url, key, path, script.marker])


@pytest.fixture(params=["claude", "codex"])
def kind(request):
    return request.param


@pytest.fixture
def jobs(kind, model, host, remote):
    return (ClaudeJobs if kind == "claude" else CodexJobs)(host, model, remote)


@pytest.fixture
def codex(model, host, remote):
    return CodexJobs(host, model, remote)


def seen_in_sandbox(host, job):
    """Gives the environment, command and writable memory of each process in the job's sandbox."""
    attempt = psutil.Process(host.attempt_pid(job.id))
    inside = [p for b in attempt.children() if b.name() == "bwrap" for p in b.children(True)]
    assert {"claude", "claude.exe", "codex"} & {process.name() for process in inside}
    for process in inside:
        yield json.dumps([process.environ(), process.cmdline()]).encode()
        with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
            for area in process.memory_maps(grouped=False):
                start, end = (int(address, 16) for address in area.addr.split("-"))
                if area.perms.startswith("rw") and area.rss and end - start < 2**28:
                    memory.seek(start)
                    yield memory.read(end - start)


def test_no_login_is_in_any_file_or_process_of_the_sandbox_or_in_a_log(jobs, kind, host):
    _, own = log_in(host, kind)
    keys = {"key": "sk-ant-api03-made-up-0001", "file": "made-up-in-a-file-0002", "user": own}
    (token_file := host.user_home / "token").write_text(keys["file"])
    variable = "ANTHROPIC_API_KEY" if kind == "claude" else "OPENAI_API_KEY"
    configure_without_key(jobs, kind, "key", {variable: keys["key"]})
    configure_without_key(jobs, kind, "file", token_file=str(token_file))
    configure_without_key(jobs, kind, "user")
    places = '~ /tmp /dev/shm . "$(dirname "$EXECUTOR_PROMPT_FILE")"'
    # A known key would be redacted from a log, so the copy goes where the test can read it raw.
    everything = f"cat /proc/*/environ; find -L {places} -type f ! -name x -exec cat {{}} +"
    look = Shell(f"touch a; ({everything}) > ~/x")
    looked = threading.Event()

    def hold(request):
        dialect = model_dialects.BY_PATH["/v1/messages" if kind == "claude" else "/v1/responses"]
        return Raw(
            [lambda: looked.wait(90), *map(model_dialects.frame, dialect(Say("."), request))]
        )

    started = [jobs.submit(look, hold, agent=name, branch=name) for name in keys]
    host.start()
    try:
        until(lambda: all(len(job.script.requests) == 2 for job in started), 60)
        for job, key in zip(started, keys.values(), strict=True):
            found = [(key.encode() in d, b"placeholder-" in d) for d in seen_in_sandbox(host, job)]
            assert [any(column) for column in zip(*found, strict=True)] == [False, True]
    finally:
        looked.set()
    for job in started:
        host.wait(job.id)
        job.ended("succeeded")
        assert "[redacted]" not in host.log(job.id)
    assert keys_heard(jobs.model) == set(keys.values())
    assert [b"placeholder-" in x.read_bytes() for x in host.home.homes.glob("*/x")] == [True] * 3
    for path in filter(lambda path: path.is_file(), host.home.path.rglob("*")):
        content = path.read_bytes()
        assert [key for key in keys.values() if key.encode() in content] == [], path


def test_an_answer_streams_and_a_login_renewed_in_mid_job_is_used(jobs, kind, host, model):
    _, first = log_in(host, kind)
    configure_without_key(jobs, kind, kind)
    dialect = model_dialects.BY_PATH["/v1/messages" if kind == "claude" else "/v1/responses"]
    heard = threading.Event()

    def stream(request):
        *start, last = map(model_dialects.frame, dialect(Shell("touch early-bird"), request))
        return Raw([*start, lambda: heard.wait(90), last])

    job = jobs.submit(stream)
    host.start()
    try:
        host.await_output(job.id, "early-bird")  # The model has yet to end this answer.
        _, second = log_in(host, kind, lifetime=90000)
    finally:
        heard.set()
    host.wait(job.id)
    job.ended("succeeded")
    assert [h["authorization"] for h in model.headers] == [f"Bearer {t}" for t in (first, second)]


@pytest.mark.parametrize("sandbox", ["agents", "off"])
def test_codex_is_held_to_within_one_answer_of_its_cap(codex, sandbox):
    codex.sandbox = sandbox
    codex.configure()
    job = codex.finish(Shell("touch a", forever=True), max_cost=2.5 * CODEX_ANSWER_COST)
    job.ended("parked", "spending_cap")
    assert len(job.script.requests) == 3
    assert job.runs[0]["cost_usd"] == pytest.approx(3 * CODEX_ANSWER_COST)
    assert AgentState(codex.host.home, "codex").spent_today() == pytest.approx(0.03)


def test_a_cancelled_codex_has_its_tokens_and_cost_recorded(codex, host):
    host.start()
    job = codex.submit(Write("a", "a"), Stall())
    until(lambda: len(job.script.requests) == 2)
    host.ctl("cancel", job.id)
    host.wait(job.id)
    job.ended("cancelled", "cancelled")
    used = [job.runs[0][name] for name in ("input_tokens", "output_tokens", "cost_usd")]
    assert used == [1000, 50, CODEX_ANSWER_COST]


def test_what_a_shell_command_spends_is_counted_with_the_agents_own(claude, model):
    aside = model.script()
    command = ask("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/v1/messages", aside)
    # The marker is split, or the model would take the agent's next request for the command's.
    job = claude.finish(Shell(command.replace("[script", "[scr''ipt") + " > a"))
    job.ended("succeeded")
    assert len(aside.requests) == 1
    assert (job.runs[0]["input_tokens"], job.runs[0]["cost_usd"]) == (3000, 3 * ANSWER_COST)


def command_agent(name, script, **settings):
    return agents.agent_table(name, argv=["sh", "-ec", script], **settings)


def test_any_agent_that_takes_a_base_url_gets_a_placeholder(host, remote, model):
    script = model.script()
    known = ask("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/v1/messages", script)
    own = ask("MY_URL", "MY_KEY", "/responses", script)
    api = {"dialect": "openai", "url_variable": "MY_URL", "key_variable": "MY_KEY"}
    host.env |= {"ANTHROPIC_API_KEY": "made-up-key-0001", "MY_KEY": "made-up-key-0002"}
    tables = (
        command_agent(
            "known",
            f"{known}; env > seen",
            env={"ANTHROPIC_BASE_URL": model.url},
            pass_env=["ANTHROPIC_API_KEY"],
        ),
        command_agent("own", f"{own}; env > seen", api=api | {"url": f"{model.url}/v1"}),
    )
    host.configure("".join(tables))
    ids = {
        n: host.submit(repo=remote.url, agent=n, branch=n, prompt="Go.") for n in ("known", "own")
    }
    host.once()
    for name, job in zip(ids, map(host.show, ids.values()), strict=True):
        assert (job["state"], job["cost_usd"]) == ("succeeded", ANSWER_COST), job["error_message"]
        assert "made-up-key" not in remote.read(name, "seen")
    assert {h["x-api-key"] for h in model.headers} == {"made-up-key-0001", "made-up-key-0002"}


def test_a_key_goes_over_tls_only_to_a_service_that_the_agents_ca_vouches_for(host, remote):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca := host.folder / "ca.pem")
    with ModelServer(context) as model:
        once = ask("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/v1/messages", model.script())
        env = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": agents.KEY}
        envs = {"trusts": env | {"NODE_EXTRA_CA_CERTS": str(ca)}, "doubts": env}
        host.configure("".join(command_agent(n, f"{once} > a", env=e) for n, e in envs.items()))
        ids = [host.submit(repo=remote.url, agent=n, prompt="Go.", max_attempts=1) for n in envs]
        host.once()
    assert [host.show(id)["state"] for id in ids] == ["succeeded", "failed"]
    assert [headers["x-api-key"] for headers in model.headers] == [agents.KEY]


def test_the_count_outlasts_an_attempt_that_is_killed(codex, host):
    host.start()
    job = codex.submit(Write("a", "a"), Stall(forever=True))
    until(lambda: len(job.script.requests) == 2)
    until(lambda: any(b'"output_tokens":50' in r.read_bytes() for r in host.home.records.iterdir()))
    psutil.Process(host.attempt_pid(job.id)).kill()
    until(lambda: job["attempts"][0]["error_kind"])
    assert job.runs[0]["cost_usd"] == CODEX_ANSWER_COST


def test_an_agent_with_the_relay_off_keeps_its_key(host, remote):
    script = 'test "$OPENAI_API_KEY" = made-up-key-0001; test -z "$OPENAI_BASE_URL"; touch a'
    env = {"OPENAI_API_KEY": "made-up-key-0001"}
    host.configure(command_agent("mine", script, env=env, relay=False))
    assert host.finish(repo=remote.url, agent="mine", prompt="Go.")["state"] == "succeeded"


def test_the_daily_cap_holds_across_running_attempts_and_their_jobs_wait(host, remote, model):
    script, both = model.script(), threading.Barrier(2, timeout=60)
    events = model_dialects.messages(Say("."), {"model": "m"})
    script.steps += [Raw([both.wait, *map(model_dialects.frame, events)])] * 2
    once = ask("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/v1/messages", script)
    loop = f"while :; do {once}; done"
    env = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": agents.KEY}
    prices = {"input": 1000, "output": 1}
    host.configure(command_agent("mine", loop, env=env, prices=prices, max_daily_cost=5))
    ids = [host.submit(repo=remote.url, agent="mine", prompt="Go.") for _ in range(2)]
    assert "daily cap" in host.once().stderr
    assert len(script.requests) in (5, 6)
    for job in map(host.show, ids):
        endings = [(a["error_kind"], a["charged"]) for a in job["attempts"]]
        assert (job["state"], endings) == ("queued", [("usage_limit", False)])
    assert AgentState(host.home, "mine").spent_today() == pytest.approx(len(script.requests), 0.01)
