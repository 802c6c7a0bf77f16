"""The supervisor imports a job's code before the fork, and only when a job calls for it."""

import json
import sys

import pytest

from executor.agents import NAMES as AGENT_KINDS
from tests.support import agents
from tests.support.model_steps import Say, Shell
from tests.support.waiting import until

BREAK_MODULE = """
import importlib.util, os, sys
class Finder:
    def find_spec(name, *_):
        if name == {module!r} and os.path.exists({file!r}):
            return importlib.util.spec_from_file_location(name, {file!r})
sys.meta_path.insert(0, Finder)
"""

# The hook outlives a fork. A process shows itself to be an attempt by writing its record.
NOTE_IMPORTS = """
import os, sys
imported, is_attempt = [], False
os.register_at_fork(after_in_child=imported.clear)
def note(event, args):
    global is_attempt
    if event == "import":
        imported.append(args[0])
    elif event == "open" and "/running/" in str(args[0]) and args[2] & os.O_APPEND:
        is_attempt = True
    else:
        return
    if is_attempt:
        with open({file!r}, "a") as file:
            print(*imported, file=file)
        imported.clear()
sys.addaudithook(note)
"""


def break_module(inject, tmp_path, module):
    file = tmp_path / "broken.py"
    file.write_text("import a_library_that_is_missing\n")
    inject(BREAK_MODULE.format(module=module, file=str(file)))
    return file


def test_a_type_that_fails_to_import_waits_with_the_cause_until_a_reload_finds_it_mended(
    host, inject, tmp_path
):
    waiting = host.submit(type="smoke")
    broken = break_module(inject, tmp_path, "executor.jobs.smoke")
    assert "a_library_that_is_missing" in host.once().stderr
    host.start()

    host.ctl("submit", "--wait", "--", "true")

    [blocked] = json.loads(host.ctl("status", "--json").stdout)["supervisor"]["blocked"]
    assert "smoke" in blocked and "a_library_that_is_missing" in blocked
    job = json.loads(host.ctl("show", waiting, "--json").stdout)
    assert (job["state"], job["attempts"]) == ("queued", [])
    assert job["waiting_for"].endswith(blocked)
    [listed] = json.loads(host.ctl("hosts", "--json").stdout)
    assert listed["faults"] == [blocked]
    assert [(each["kind"], each["need"]) for each in listed["blockers"]] == [("code", "type:smoke")]
    broken.unlink()
    host.ctl("reload")
    assert host.wait(waiting)["state"] == "succeeded"


def test_jobs_of_a_type_that_fails_to_import_are_listed_and_new_ones_refused_with_the_cause(
    host, inject, remote, tmp_path
):
    host.finish("touch new", repo=remote.url, branch="done")
    waiting = host.submit(repo=remote.url, branch="work", prompt="Do the work.")
    break_module(inject, tmp_path, "executor.jobs.implement")

    for command in (["list"], ["list", "--json"], ["show", waiting], ["summary"], ["gc"]):
        host.ctl(*command)
    refused = host.ctl("submit", "--repo", remote.url, "--branch", "b", "--", "true", code=2)

    assert "a_library_that_is_missing" in refused.stderr
    assert host.finish("true")["state"] == "succeeded"


def test_git_code_that_fails_to_import_holds_up_only_git_jobs_and_at_no_cost(
    host, inject, remote, tmp_path
):
    break_module(inject, tmp_path, "executor.phases.publish")
    host.start()
    waiting = host.submit("touch new", repo=remote.url, branch="work", max_attempts=1)

    until(lambda: "a_library_that_is_missing" in str(host.status()["blocked"]))

    assert host.finish("true")["state"] == "succeeded"
    job = host.show(waiting)
    assert (job["state"], [each["charged"] for each in job["attempts"]]) == ("queued", [False])


def test_an_agent_whose_adapter_fails_to_import_holds_up_only_its_own_jobs(
    host, inject, remote, tmp_path
):
    waiting = host.submit(repo=remote.url, agent="codex", prompt="Do the work.")
    other = host.submit("true")
    break_module(inject, tmp_path, "executor.agents.codex.adapter")

    assert "agent:codex wait, since their code cannot be imported" in host.once().stderr

    assert (host.show(waiting)["attempts"], host.show(other)["state"]) == ([], "succeeded")


def test_a_run_that_finds_no_job_imports_no_code_for_one(host):
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules));"
        "from executor.cli.host import main; main()"
    )
    modules = host.run(sys.executable, "-c", code, "run", "--once").stdout.split()
    for_jobs = ("attempt", "jobs", "phases", "agents", "sandbox", "workspace", "forge", "secrets")
    found = {name for name in modules if name.startswith(tuple(f"executor.{p}." for p in for_jobs))}
    declarations = {f"executor.agents.{name}" for name in AGENT_KINDS}  # The settings use these.
    assert found - declarations == {"executor.attempt.protocol", "executor.attempt.record"}


@pytest.fixture
def imported_by_attempts(host, inject):
    """Give a function that lists what the attempts so far have imported after their forks."""
    noted = host.folder / "imports"
    inject(NOTE_IMPORTS.format(file=str(noted)))
    return lambda: " ".join(sorted(set(noted.read_text().split())))


@pytest.mark.parametrize("secret", [False, True])
def test_a_plain_attempt_imports_nothing(host, imported_by_attempts, secret):
    if secret:
        host.env["API_TOKEN"] = "made-up-secret-value"
        host.configure(pass_env=["API_TOKEN"])
    script = 'echo "$API_TOKEN é" | tee "$EXECUTOR_ARTIFACTS/a"; setsid sleep 600 &'

    assert host.finish(script, checks=["true"])["state"] == "succeeded"
    assert host.finish("sleep 600", timeout="1s")["error_kind"] == "timeout"
    assert imported_by_attempts() == ""


def test_a_git_attempt_with_a_policy_and_a_secret_imports_nothing(
    host, make_remote, imported_by_attempts, tmp_path
):
    policy = 'setup = ["echo $KEY"]\nchecks = ["test -f new"]\nprotected = ["é/"]\nkeep = ["k/"]\n'
    remote, mistyped = (
        make_remote({".executor.toml": policy}),
        make_remote({".executor.toml": "chekcs = 1"}),
    )
    (tmp_path / "key").write_text("made-up-secret-value")
    host.configure(f'[repos.app]\nurl = "{remote.url}"\nsecrets.KEY = "{tmp_path}/key"\n')
    job = {"branch": "work", "max_attempts": 1}

    assert host.finish("touch wrong", repo="app", **job)["error_kind"] == "check_failed"
    assert host.finish("touch new", repo="app", type="resume", **job)["state"] == "succeeded"
    assert "checks" in host.finish("touch new", repo=mistyped.url, **job)["error_message"]
    assert imported_by_attempts() == ""


def test_a_sandboxed_agents_attempt_imports_nothing(host, remote, imported_by_attempts):
    host.configure(agents.agent_table("any", argv=["sh", "-c", "cat > prompt.txt"]))

    job = host.finish(repo=remote.url, agent="any", prompt="Do the work.")

    assert (job["state"], job["attempts"][0]["evidence"]["sandboxed"]) == ("succeeded", True)
    assert imported_by_attempts() == ""


def test_claudes_attempt_imports_nothing(claude, imported_by_attempts):
    claude.finish(Shell("echo 1 > new"), Say("Done.")).ended("succeeded")

    assert imported_by_attempts() == ""


def test_the_attempts_that_open_follow_and_merge_a_pull_request_import_nothing(
    host, gitea, imported_by_attempts
):
    host.configure(gitea.table(approvals=0))
    host.start()

    opener = host.finish("echo 1 > a", repo="app", branch="work", checks=["true"], until="merged")
    gitea.status(gitea.head("work"), "success")

    assert host.wait(opener["children"][0])["state"] == "succeeded"
    assert imported_by_attempts() == ""
