"""How soon the real Claude Code first asks a scripted model, in a job and started by hand."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial

from benchmarks.rig import Host, Row, benchmark, fresh_host, interleaved, make_repository
from tests.support import agents
from tests.support.model_server import ModelServer
from tests.support.model_steps import Say

ROUNDS, FILES = 7, 1000


@benchmark
def agent_start() -> Iterator[Row]:
    """Needs the agent as `scripts/test` installs it."""
    with fresh_host() as host, ModelServer() as model:
        (host.folder / "user").mkdir()
        host.env = {name: host.env[name] for name in ("PATH", "EXECUTOR_HOME", "EXECUTOR_CONFIG")}
        host.env["HOME"] = str(host.folder / "user")
        (host.folder / "executor.toml").write_text(agents.claude(model))
        make_repository(host.folder / "remote.git", FILES)
        host.run("git", "clone", "-q", "remote.git", "checkout")
        with host.supervising():
            _in_job(host, model)
            measures = partial(_in_job, host, model), partial(_by_hand, host, model)
            ours, own = interleaved(ROUNDS, *measures)
    work, beside = "Claim to the agent's first request", f"{own:.2f} s, its own start"
    yield Row(work, f"{ours:.2f} s", beside, f"{ours - own:+.2f} s")


def _timed_script(model: ModelServer) -> tuple[str, list[float]]:
    """Returns a prompt, and the list that will get the time of its first request."""
    times: list[float] = []

    def answer(_request: object) -> Say:
        times.append(time.time())
        return Say("Done.")

    return f"Do nothing. {model.script(answer).marker}", times


def _in_job(host: Host, model: ModelServer) -> float:
    prompt, asked_at = _timed_script(model)
    [job_id] = host.submit([{"repo": "remote.git", "prompt": prompt, "allow_no_change": True}])
    host.require_success([job_id])
    [attempt] = json.loads(host.run("executor-ctl", "show", job_id, "--json"))["attempts"]
    return asked_at[0] - datetime.fromisoformat(attempt["started_at"]).timestamp()


def _by_hand(host: Host, model: ModelServer) -> float:
    prompt, asked_at = _timed_script(model)
    with tempfile.TemporaryDirectory() as home:
        env = {
            "PATH": host.env["PATH"],
            "HOME": home,
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_API_KEY": agents.KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        argv, began = [agents.program("claude"), "-p"], time.time()
        options = {"cwd": host.folder / "checkout", "capture_output": True, "text": True}
        subprocess.run(argv, input=prompt, env=env, check=True, **options)
    return asked_at[0] - began
