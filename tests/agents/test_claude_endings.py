"""When the real Claude Code is waited for, and when it is ended."""

import json
import re

from tests.support import agents
from tests.support.claude_jobs import ANSWER_COST
from tests.support.model_steps import Background, Call, Fail, Say, Shell, Stall, Write

ENDLESS = "sleep 1000"


def in_background(command, **arguments):
    arguments |= {"command": command, "description": "Some words", "run_in_background": True}
    return Call("Bash", arguments)


def test_a_task_that_ends_after_the_turn_is_waited_for_and_its_edit_published(claude, host):
    host.start()
    task = "until [ -e go ]; do sleep 0.05; done; mv go late"
    job = claude.submit(Background(task), Say("Started."), Write("after", "x"))
    host.await_output(job.id, '"type":"result"')
    (job.worktree() / "go").touch()
    host.wait(job.id)
    job.ended("succeeded")
    assert job.published() == {"late", "after"}
    assert job.runs[0]["turns"] == 2


def test_a_task_that_never_ends_is_no_success_unless_it_is_optional_or_stopped(claude, host):
    def stop_it(request):
        return Call("TaskStop", {"task_id": re.search(r"with ID: (\w+)", json.dumps(request))[1]})

    claude.configure("impatient", tool_timeout="5s")
    edit, endless = Write("a", "a"), in_background(ENDLESS)
    never = claude.submit(edit, endless, agent="impatient")
    given_up = claude.submit(edit, in_background(ENDLESS, timeout=2000))
    optional = claude.submit(edit, endless, optional_watchers=["sleep *"])
    stopped = claude.submit(edit, endless, stop_it)
    host.once()
    for job in (never, given_up):
        job.ended("failed", "work_pending")
        assert ENDLESS in job["error_message"]
    for job in (optional, stopped):
        job.ended("succeeded")
        assert job["attempts"][0]["evidence"]["cleanup"]["killed"] == 0


def test_a_retry_after_an_unfinished_task_still_stops_its_watchers(claude, host):
    claude.configure(tool_timeout="4s")
    steps = Write("a", "a"), in_background(ENDLESS), Say("Started."), in_background("tail -f a")
    job = claude.finish(*steps, optional_watchers=["tail *"], max_attempts=2)
    job.ended("succeeded")
    assert job["attempts"][0]["error_kind"] == "work_pending"
    assert job.runs[1]["continued"]


def test_silence_ends_an_agent_with_its_edits_kept_but_a_quiet_tool_call_does_not(claude, host):
    claude.configure(silence_timeout="5s")
    silent = claude.submit(Write("a", "a"), Stall(), branch="silent")
    quiet = claude.submit(Shell("sleep 6; touch tested"))
    host.once()
    quiet.ended("succeeded")
    silent.ended("failed", "agent_silent")
    assert silent.runs[0]["cost_usd"] == ANSWER_COST
    assert silent.kept() == {"a"}


def test_a_tool_call_that_stays_open_is_ended_with_its_edits_kept(claude):
    claude.configure(tool_timeout="4s")
    job = claude.finish(Shell(f"touch a; {ENDLESS}"), branch="work")
    job.ended("failed", "tool_timeout")
    assert ENDLESS in job["error_message"]
    assert job.runs[0]["cost_usd"] == ANSWER_COST
    assert job.kept() == {"a"}


def test_the_deadline_ends_an_agent_with_its_edits_kept_and_its_cost_recorded(claude):
    job = claude.finish(Write("a", "a"), Stall(), branch="work", timeout="10s")
    job.ended("failed", "timeout")
    assert job.runs[0]["cost_usd"] == ANSWER_COST
    assert job.kept() == {"a"}


def test_an_agent_that_hangs_after_its_result_is_ended_with_its_edits_kept(claude):
    claude.configure(argv=followed_by(ENDLESS), linger_timeout="1s")
    job = claude.finish(Write("a", "a"), branch="work")
    job.ended("failed", "agent_lingered")
    assert job.kept() == {"a"}


def test_an_error_under_exit_0_is_no_success(claude):
    claude.configure(argv=followed_by("exit 0"))
    job = claude.finish(Write("a", "a"), Fail(400, "No such thing.", forever=True))
    job.ended("failed", "agent_error")
    assert job["attempts"][0]["exit_code"] == 0
    assert "No such thing." in job["error_message"]


def followed_by(command):
    script = f'"$0" "$@"; case $1 in -p) {command};; esac'
    return ["sh", "-c", script, agents.program("claude")]
