import os
import subprocess
import sys
from contextlib import closing
from datetime import datetime

import pytest

from executor import __version__
from executor.config.settings import Settings
from executor.model.errors import ErrorKind
from executor.model.evidence import Evidence, Verdict, Verification
from executor.model.exchange import Host, Report, Request
from executor.model.outcome import Classification, Outcome
from executor.queue import open_queue

SUCCESS = Outcome(
    classification=Classification.CLEAN_EXIT,
    exit_code=0,
    evidence=Evidence(verification=Verification(verdict=Verdict.NOT_DECLARED)),
)
FAILURE = Outcome(
    classification=Classification.CRASHED,
    exit_code=3,
    error_kind=ErrorKind.WORKER_FAILED,
    error_message="It said \x1b[2Jno.",
)


class HandRunHost:
    """Claims, logs and reports through the real queue, a step at a time."""

    def __init__(self, queue, home):
        self._queue, self._home = queue, home

    def claim(self, output):
        [claim] = self._exchange(wanted=1).claims
        self._lease = claim.lease
        self.write(output)

    def write(self, output):
        with self._home.log(self._lease.job_id, self._lease.number).open("ab") as log:
            log.write(output)

    def report(self, outcome):
        self._exchange(reports=[Report(lease=self._lease, outcome=outcome)])

    def _exchange(self, **parts):
        host = Host(id="id", name="builder", boot_id="boot", offers=frozenset({"type:*"}))
        return self._queue.exchange(Request(host=host, lease_seconds=300, retry_delay=0, **parts))


@pytest.fixture
def hand_run(commands):
    commands.home.create()
    with closing(open_queue(Settings(home=commands.home.path))) as queue:
        yield HandRunHost(queue, commands.home)


def test_list_filters_and_limits_and_gives_what_show_gives(commands):
    commands.run("submit", "--file", "-", stdin=b'{"type": "smoke"}\n' * 60)
    commands.run("cancel", 2)
    assert commands.json("list", "--state", "cancelled") == [commands.json("show", 2)]
    assert [job["id"] for job in commands.json("list", "--limit", 2)] == [59, 60]
    assert len(commands.json("list", "--limit", 0)) == 60


def test_show_flattens_the_outcome_into_its_attempt(commands, hand_run):
    commands.submit("--", "true")
    hand_run.claim(b"")
    [running] = commands.json("show", 1)["attempts"]
    hand_run.report(SUCCESS)
    [ended] = commands.json("show", 1)["attempts"]
    assert running.keys() == ended.keys()
    assert (running["finished_at"], running["classification"], running["evidence"]) == (None,) * 3
    assert (ended["host"], ended["classification"], ended["exit_code"]) == (
        "builder",
        "clean_exit",
        0,
    )
    assert ended["evidence"]["cleanup"] == {"verdict": "confirmed", "killed": 0, "survivors": 0}
    assert datetime.fromisoformat(ended["finished_at"]).tzinfo is not None
    commands.run("wait", 1)


def test_control_characters_never_reach_the_terminal(commands, hand_run):
    commands.submit("--", "echo", "\x1b[31m\x9b")
    hand_run.claim(b"")
    hand_run.report(FAILURE)
    printed = [commands.run(*words).stdout.decode() for words in (["list"], ["show", 1])]
    for text in [*printed, commands.run("wait", 1, code=1).stderr]:
        assert r"worker_failed: It said \x1b[2Jno." in text
        assert text.replace("\n", "").isprintable()


def test_logs_are_raw_and_follow_a_job_across_attempts(commands, hand_run):
    commands.submit("--max-attempts", 2, "--", "true")
    with commands.start("logs", 1, "-f") as follower:
        try:
            hand_run.claim(b"one \xff\x1b\n")
            assert follower.stdout.readline() == b"one \xff\x1b\n"
            hand_run.write(b"end\n")
            hand_run.report(FAILURE)
            hand_run.claim(b"two")
            hand_run.report(SUCCESS)
            assert (follower.stdout.read(), follower.wait()) == (b"end\ntwo", 0)
        finally:
            follower.kill()
    assert commands.run("logs", 1).stdout == b"two"
    assert commands.run("logs", 1, "--attempt", 1, "-f").stdout == b"one \xff\x1b\nend\n"
    assert commands.json("logs", 1) == {"id": 1, "attempt": 2, "text": "two"}
    assert "no attempt 3" in commands.run("logs", 1, "--attempt", 3, code=2).stderr


def test_wait_tells_a_timeout_from_a_cancel_and_retry_queues_again(commands):
    commands.submit("--", "true")
    assert "unfinished: 1" in commands.run("wait", 1, "--timeout", "0.1s", code=124).stderr
    commands.run("cancel", 1)
    assert "Job 1 cancelled" in commands.run("wait", 1, code=1).stderr
    commands.run("retry", 1, "--note", "Again.", "--timeout", "2h")
    shown = commands.json("show", 1)
    assert (shown["state"], shown["timeout"]) == ("queued", 7200)


@pytest.mark.parametrize("command", ["show", "logs", "wait", "cancel", "retry"])
def test_an_unknown_job_exits_2(commands, command):
    assert "99" in commands.run(command, 99, code=2).stderr


@pytest.mark.parametrize("job_id", ["x", "0", "9" * 30])
def test_an_impossible_id_exits_2(commands, job_id):
    assert "Invalid value for 'ID'" in commands.run("show", job_id, code=2).stderr


def test_without_a_supervisor_status_exits_3_and_stop_exits_0(commands):
    commands.submit("--", "true")
    assert b"1 queued" in commands.run("status", code=3).stdout
    status = commands.json("status", code=3)
    assert (status["supervisor"], status["queue"]["queued"]) == (None, 1)
    assert str(commands.home.path).encode() in commands.run("stop").stdout


def test_a_home_that_cannot_be_used_is_one_line_and_exit_1(commands):
    (commands.folder / "file").touch()
    assert commands.run("--home", "file/home", "list", code=1).stderr.count("\n") == 1


def test_a_closed_pipe_is_quiet(commands):
    reading, writing = os.pipe()
    os.close(reading)
    with commands.start("list", "--json", stdout=writing) as process:
        os.close(writing)
        assert process.stderr.read() == b""


@pytest.mark.parametrize("program", ["executor", "executor-ctl"])
def test_both_commands_tell_their_version(commands, program):
    assert __version__.encode() in commands.run("--version", program=program).stdout


def test_starting_a_command_loads_nothing_heavy():
    script = """
import sys
from executor.cli import ctl
from executor.cli.host import commands
assert all([*ctl.main.commands.values(), *commands.group.commands.values()])
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"pydantic", "rich", "multiprocess", "executor.supervisor.main"}.isdisjoint(loaded)
    assert {"cronsim", "executor.config.campaigns"}.isdisjoint(loaded)
