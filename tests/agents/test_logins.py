"""How a login reaches the real programs, and what else of the host's does."""

import json
import os
import shlex
import shutil
import sys

import pytest

from executor.agents.codex.adapter import tokens_so_far
from tests.support import agents
from tests.support.agent_tools import MCP_SERVER
from tests.support.codex_jobs import CodexJobs
from tests.support.logins import LOGIN_FILES, REFRESH, configure_without_key, keys_heard, log_in
from tests.support.model_steps import Shell, Write


@pytest.fixture(params=LOGIN_FILES)
def kind(request):
    return request.param


@pytest.fixture
def jobs(kind, request, model, host, remote):
    return request.getfixturevalue(kind) if kind == "claude" else CodexJobs(host, model, remote)


def test_each_login_arrives_with_no_refresh_token_and_leaves_no_copy(jobs, kind, host):
    login, token = log_in(host, kind)
    stored = login.read_bytes()
    (token_file := host.user_home / "token").write_text("made-up-token-from-a-file\n")
    variable = "ANTHROPIC_API_KEY" if kind == "claude" else "OPENAI_API_KEY"
    configure_without_key(jobs, kind, "key", {variable: agents.KEY})
    configure_without_key(jobs, kind, "file", token_file=str(token_file))
    configure_without_key(jobs, kind, "user")
    mask = "sed s/c2ln/masked/g"  # What is printed whole stays in the agent's own transcript.
    look = Shell(f"(env; cat ~/{LOGIN_FILES[kind]} {login} {token_file}) 2>&1 | {mask}; touch a")
    check = '! grep -r "[.]c2l[n]" "$(dirname "$EXECUTOR_PROMPT_FILE")"/agent ~'
    started = [
        jobs.submit(look, agent=n, branch=n, checks=[check]) for n in ("key", "file", "user")
    ]
    host.once()
    for job in started:
        job.ended("succeeded")
        seen = job.script.heard()
        assert f"{login}: No such file" in seen
        assert REFRESH not in seen
    assert token.removesuffix("c2ln") not in started[0].script.heard() + started[1].script.heard()
    assert keys_heard(jobs.model) == {agents.KEY, "made-up-token-from-a-file", token}
    assert login.read_bytes() == stored
    kept = (p for folder in (host.home.homes, host.home.agents) for p in folder.rglob("*"))
    assert [p for p in kept if p.is_file() and token.encode() in p.read_bytes()] == []


def test_jobs_wait_on_an_expired_login_until_it_is_renewed(jobs, kind, host):
    log_in(host, kind, lifetime=-1)
    # With a gateway named, Codex is not taken to need a login.
    configure_without_key(jobs, kind, kind, {"OPENAI_BASE_URL": None})
    job = jobs.submit(Write("a", "a"))
    assert "has expired" in host.once().stderr
    assert (job["state"], job["attempts"]) == ("queued", [])
    log_in(host, kind)
    configure_without_key(jobs, kind, kind)
    host.once()
    job.ended("succeeded")


def test_links_left_in_the_jobs_home_divert_nothing(model, host, remote):
    jobs = CodexJobs(host, model, remote)
    login, _ = log_in(host, "codex")
    (login.parent / "config.toml").write_text("# The user's own.")
    before = {path: path.read_bytes() for path in login.parent.iterdir()}
    configure_without_key(jobs, "codex", "codex")
    job = jobs.finish(Write("a", "a"), checks=["false"], branch="work")
    resume = {"type": "resume", "branch": "work", "checks": ["test -e c"]}
    config = host.home.homes / job.runs[0]["home"] / ".codex"
    for name in ("auth.json", "config.toml"):
        (config / name).symlink_to(login.parent / name)
    jobs.finish(Write("b", "b"), **resume).ended("failed", "check_failed")
    shutil.rmtree(config)
    config.symlink_to(login.parent)
    jobs.finish(Write("c", "c"), **resume).ended("succeeded")
    assert not config.is_symlink()
    assert {path: path.read_bytes() for path in login.parent.iterdir()} == before


def test_only_a_real_record_of_a_conversation_is_read_and_only_its_end(tmp_path):
    line = json.dumps({"payload": {"info": {"total_token_usage": {"input_tokens": 7}}}})
    day = tmp_path / "real/sessions/1/2/3"
    day.mkdir(parents=True)
    with (day / "vast.jsonl").open("w") as record:
        record.seek(2**40)
        record.write(f"\n{line}\n")
    (day / "link.jsonl").symlink_to("vast.jsonl")
    os.mkfifo(day / "pipe.jsonl")
    (tmp_path / "sessions").symlink_to("real/sessions")
    counts = [tokens_so_far(tmp_path / "real", name).total() for name in ("vast", "link", "pipe")]
    assert counts == [7, 0, 0]
    assert not tokens_so_far(tmp_path, "vast")


@pytest.mark.parametrize("sandbox", ["agents", "off"])
def test_an_mcp_script_starts_and_its_folder_shows_only_with_no_sandbox(jobs, host, sandbox):
    (script := host.user_home / "server.py").write_text(MCP_SERVER)
    (neighbour := host.user_home / "notes").touch()
    jobs.sandbox = sandbox
    jobs.configure(mcp={"tiny": {"command": sys.executable, "args": [str(script)]}})
    job = jobs.finish(Shell(f"touch a; test -e {shlex.quote(str(neighbour))} && touch seen"))
    job.ended("succeeded")
    assert job.published() == ({"a", "seen"} if sandbox == "off" else {"a"})
