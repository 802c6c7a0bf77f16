import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress

from executor.model.errors import ErrorKind
from executor.model.evidence import AgentRun
from executor.model.job import Until
from executor.model.outcome import LARGEST_PATCH, Outcome
from executor.model.records import replace
from tests.queue.cast import FakeHost, failure, job, on_branch, success
from tests.support.programs import require
from tests.support.remote import git
from tests.support.waiting import until

UNFINISHED = (
    "echo one > kept && git add kept && git commit -qm Keep && "
    r"printf 'two \033[2J\n' > loose && printf '\0\1' > blob && exit 1"
)


def on_terminal(commands, *words, **env):
    ours, theirs = pty.openpty()
    commands.env |= {"TERM": "xterm", "NO_COLOR": ""} | env
    shown = b""
    with commands.start(*words, stdout=theirs), open(ours, "rb", 0) as screen:
        os.close(theirs)
        with suppress(OSError):
            while part := screen.read(4096):
                shown += part
    return shown.decode()


def test_a_nights_work_can_be_read_and_taken_over(host, remote, commands, tmp_path):
    job = {"type": "implement", "repo": remote.url, "max_attempts": 1}
    large = host.submit("seq 100000 > numbers", branch="large", **job)
    failed = host.submit(UNFINISHED, branch="unfinished", **job)
    host.once()
    commands.env["EXECUTOR_HOME"] = str(host.home.path)

    night = commands.json("summary", "--limit", 1)
    assert (night["counts"]["succeeded"], night["left_out"]) == (1, 1)
    assert [(j["id"], j["next_command"]) for j in night["jobs"]] == [
        (failed, f"executor-ctl logs {failed}")
    ]
    assert commands.run("diff", large).stdout.endswith(b"+100000\n")
    shown = on_terminal(commands, "diff", failed)
    assert "\x1b[32m+two \\x1b[2J" in shown
    assert "\x1b" not in on_terminal(commands, "diff", failed, NO_COLOR="1")

    commands.run("checkout", failed, clone := tmp_path / "a clone")
    assert git(clone, "status", "--porcelain").splitlines() == ["?? blob", "?? loose"]
    assert git(clone, "log", "-1", "--format=%s %D") == "Keep HEAD -> unfinished"
    assert git(clone, "remote", "get-url", "origin") == remote.url
    assert "not empty" in commands.run("checkout", large, clone, code=2).stderr

    shutil.rmtree(host.home.repos)
    stored = commands.json("diff", large)
    assert stored["cut"]
    assert len(stored["diff"]) <= LARGEST_PATCH
    assert "+one\n" in commands.json("diff", failed)["diff"]
    commands.run("checkout", large, "published")
    assert git(tmp_path / "published", "rev-parse", "HEAD") == remote.head("large")
    assert "lacks the work" in commands.run("checkout", failed, "lost", code=1).stderr
    assert not (tmp_path / "lost").exists()


def test_top_shows_what_runs_and_why_the_rest_waits(host):
    host.configure(slots=1)
    running = host.submit("echo started; sleep 600")
    host.submit("true", requires=["gpu"])
    host.submit("true")
    assert "executor run" in json.loads(host.ctl("show", running, "--json").stdout)["waiting_for"]
    host.start()
    host.await_output(running, "started")
    frame = json.loads(host.ctl("top", "--json").stdout)
    assert [(row["job_id"], row["memory"] > 2**20) for row in frame["running"]] == [(running, True)]
    waits = [row["waiting_for"] for row in frame["queued"]]
    assert waits == ["a host with label:gpu", "a free slot"]
    assert "1 of 1 slots in use" in host.ctl("top").stdout
    host.ctl("stop", "--now")


def test_bash_completes_job_ids_and_repository_names(commands):
    require("bash")
    commands.submit("--", "true")
    (commands.home.path / "executor.toml").write_text('[repos.shop]\nurl = "/srv/shop.git"\n')
    script = """PATH=$1:$PATH; eval "$(executor-ctl completion bash)"
        COMP_WORDS=(executor-ctl diff ""); COMP_CWORD=2; _executor_ctl_completion executor-ctl
        COMP_WORDS=(executor exec --repo s); COMP_CWORD=3; _executor_completion executor
        echo "${COMPREPLY[@]}" """
    argv = ["bash", "-c", script, "bash", os.path.dirname(sys.executable)]
    assert subprocess.check_output(argv, env=commands.env) == b"1 shop\n"


def test_summary_folds_repairs_under_their_job_and_leads_with_its_follow(host):
    url = "https://forge.invalid/pull/7"
    run = AgentRun(name="a", kind="claude", program="a", version=None, home="h", cost_usd=0.75)
    with host.queue() as queue:
        fake = FakeHost(queue, "alpha")
        [root] = queue.submit([on_branch(until=Until.MERGED)])
        done = success(claim := fake.claim())
        done.evidence.agent, done.evidence.publication.pr_url = run, url
        fake.report(claim, replace(done, follow_ups=[on_branch(type="follow", pr=7).job]))
        repair = on_branch(type="ci_fix", pr=7).job
        fake.report(fake.claim(), Outcome(wake_in=3600, follow_ups=[repair]))
        fake.report(fake.claim(), failure(ErrorKind.HEAD_MOVED, agent=run))
        fake.report(fake.claim(), failure(ErrorKind.NEEDS_PERSON, "CI stays red."))
    headline, *lines = host.ctl("summary").stdout.splitlines()
    assert headline.endswith("1 succeeded, 1 failed, 1 parked. Cost $1.50.")
    assert lines[1:] == [
        "Needs you",
        f"{root}  parked     app  fix  $1.50",
        f"   {url}",
        "   needs_person: CI stays red.",
        "   no checks",
        f"   + job {root + 2}, ci_fix: head_moved",
        f"   $ executor-ctl retry {root + 1}",
    ]


def test_the_stored_patch_holds_no_secret(host, remote, tmp_path):
    (secret := tmp_path / "secret").write_text("correct-horse-battery")
    host.configure(f'[repos.app]\nurl = "{remote.url}"\nsecrets = {{ KEY = "{secret}" }}\n')
    job = host.finish(f"cp '{secret}' leak; exit 1", repo="app", branch="leak", max_attempts=1)
    with host.queue() as queue:
        patch = queue.diff(job["id"])
    assert "+++ b/leak" in patch
    assert "horse" not in patch


def test_top_says_that_it_lists_only_the_end_of_a_long_queue(host):
    with host.queue() as queue:
        queue.submit([job()] * 12)
    assert host.ctl("top").stdout.endswith("And 2 queued before these.\n")


def test_a_codemod_over_several_repositories_is_told_by_repository_and_size(host, make_remote):
    remotes = [make_remote({"query.sql": "-- a note\nSELECT 1\n"}) for _ in range(2)]
    codemod = "sed -i 1d query.sql; seq 100000 > numbers; printf '++ x' > odd"
    for each in remotes:
        host.submit(codemod, repo=each.url, branch="codemod", prompt="# Drop the notes\nAll.")
    host.once()
    told = host.ctl("summary", "--repo", remotes[1].url).stdout.splitlines()
    assert told[0].endswith(": 1 succeeded.")
    assert told[2] == "Ready to review"
    assert told[3].endswith("  Drop the notes  3 files +100,001 -1")


def test_a_host_is_paused_and_resumed_by_its_name(host):
    host.configure(name="attic")
    host.start()
    host.finish("true")
    host.ctl("pause", "attic")
    until(lambda: host.status()["state"] == "paused")
    waiting = host.submit("true")
    host.ctl("unpause", "attic")
    assert host.wait(waiting)["state"] == "succeeded"
    assert "no host is named" in host.ctl("pause", "cellar", code=2).stderr


def test_advice_does_not_name_a_dependency_that_has_been_retried(host):
    with host.queue() as queue:
        first, second = queue.submit([job(max_attempts=1, key="a"), job(after_keys=["a"])])
        (fake := FakeHost(queue, "alpha")).report(fake.claim(), failure())
        assert host.show(second)["next_command"] == f"executor-ctl retry {first} {second}"
        queue.retry([first])
        assert host.show(second)["next_command"] == f"executor-ctl retry {second}"
