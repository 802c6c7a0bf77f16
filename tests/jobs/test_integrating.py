"""`rebase` and `reconcile_overlap`, with real git."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import pytest

from executor import phases
from executor.jobs.rebase import _await_green
from executor.model.errors import AttemptError, ErrorKind
from executor.process.clock import now
from tests.secrets.test_secrets import declare
from tests.support.claude_jobs import ANSWER_COST
from tests.support.model_steps import Say, Shell
from tests.support.programs import require
from tests.support.remote import git
from tests.support.waiting import until

RESOLVE = "echo both > README"
NEVER = "echo launched; false"


def reconcile(host, remote, branch, script=None, **job):
    job = {"repo": remote.url, "merge_commit": remote.head("main"), "max_attempts": 1, **job}
    return host.submit(script, type="reconcile_overlap", branch=branch, **job)


def rebase(host, remote, branch, script=None, **job):
    job = {"repo": remote.url, "max_attempts": 1, **job}
    return host.submit(script, type="rebase", branch=branch, **job)


def diverge(remote, *branches, ours=None, theirs=None):
    """By default they conflict. Gives each branch's head."""
    heads = {name: remote.commit(ours or {"README": "ours\n"}, name, name) for name in branches}
    remote.commit(theirs or {"README": "theirs\n"})
    return heads


def succeeded(host, job_id):
    job = host.show(job_id)
    assert job["state"] == "succeeded", (job["error_message"], host.log(job_id))
    return job["attempts"][-1]


def first_errors(host, jobs):
    return {name: host.show(id)["attempts"][0]["error_kind"] for name, id in jobs.items()}


def history(remote, branch, layout="%s"):
    return remote.git("log", "--reverse", f"--format={layout}", f"main..{branch}").split("\n")


def test_a_clean_merge_or_rebase_is_verified_and_launches_no_worker(host, remote):
    host.configure(f'[repos.app]\nurl = "{remote.url}"\nauthor = "Bot <bot@example.invalid>"\n')
    remote.commit({"log": "0\n", ".gitattributes": "log merge=union\n"})
    heads = diverge(remote, "m", "r", ours={"a": "", "log": "0\na\n"}, theirs={"log": "0\nb\n"})
    remote.commit({"same": "1"}, "r", "Made on main too")
    remote.commit({}, "r", "Empty on purpose")
    remote.commit({"same": "1", "b": ""})
    written = remote.git("log", "-1", "--format=%aI", heads["r"])
    on = {"repo": "app", "checks": ["test -e a -a -e b"]}
    jobs = [reconcile(host, remote, "m", NEVER, **on), rebase(host, remote, "r", NEVER, **on)]

    host.once()

    for job in jobs:
        attempt = succeeded(host, job)
        assert attempt["classification"] == "not_launched"
        assert attempt["evidence"]["verification"]["verdict"] == "passed"
    assert (
        remote.git("log", "-1", "--format=%P %an", "m") == f"{heads['m']} {remote.head('main')} Bot"
    )
    assert history(remote, "r") == ["r", "Empty on purpose"]
    assert history(remote, "r", "%an|%cn|%aI")[0] == f"Test author|Bot|{written}"
    assert remote.git("rev-parse", "r~2") == remote.head("main")
    assert remote.read("r", "log") == "0\nb\na"


def test_a_rebase_with_nothing_to_do_pushes_nothing(host, remote):
    heads = diverge(remote, "absorbed", ours={"a": ""}, theirs={"a": "", "b": ""})
    heads["current"] = remote.commit({"c": ""}, "current")
    jobs = [rebase(host, remote, name) for name in heads]

    host.once()

    assert [succeeded(host, job)["result"] for job in jobs] == [{"no_change": True}] * 2
    assert {name: remote.head(name) for name in heads} == heads


@pytest.mark.parametrize("sandbox", ["off", "all"])
def test_a_worker_starts_inside_the_conflict_and_nothing_merged_is_lost(host, remote, sandbox):
    if sandbox == "all":
        require("bwrap")
    host.configure(sandbox=sandbox)
    brought = {
        ".gitignore": "ignored\n",
        "ignored": "",
        ".env.example": "",
        "doc": "Heading\n=======\n",
    }
    heads = diverge(remote, "b", theirs={"README": "theirs\n", **brought})
    script = f"cat; git status; git status -s; git show :1:README :2:README :3:README; {RESOLVE}"
    job = reconcile(host, remote, "b", script)

    host.once()

    succeeded(host, job)
    for seen in (
        "You have unmerged paths",
        "UU README",
        "hello\nours\ntheirs",
        "CONFLICT (content)",
    ):
        assert seen in host.log(job)
    assert remote.files("b") == {"README", *brought}
    assert remote.read("b", "README") == "both"
    assert remote.git("log", "-1", "--format=%P", "b") == f"{heads['b']} {remote.head('main')}"


def test_a_rebase_calls_the_worker_for_each_commit_that_conflicts(host, remote):
    for name in "abc":
        remote.commit({name: "ours\n"}, "b", f"Write {name}")
    remote.commit({"a": "theirs\n", "c": "theirs\n"})
    script = "git status; for f in $(git diff --name-only --diff-filter=U); do echo both >$f; done"
    job = rebase(host, remote, "b", script)

    host.once()

    succeeded(host, job)
    assert host.log(job).count("You are currently cherry-picking") == 2
    assert history(remote, "b") == ["Write a", "Write b", "Write c"]
    assert [remote.read("b", name) for name in "abc"] == ["both", "ours", "both"]


def test_a_rebase_flattens_merges_only_where_they_hold_no_work(host, remote):
    remote.commit({"a": ""}, "plain")
    remote.commit({"a": ""}, "mended")
    diverge(remote, "resolved")
    reconcile(host, remote, "plain")
    reconcile(host, remote, "resolved", RESOLVE)
    check = "test -e fix || { echo lacks$?; false; }"
    mended = reconcile(host, remote, "mended", "cat; touch fix", checks=[check])
    host.once()
    assert "lacks1\n```" in host.log(mended)
    remote.commit({"later": ""})
    jobs = [rebase(host, remote, name, NEVER) for name in ("plain", "resolved", "mended")]

    host.once()

    assert {succeeded(host, job)["classification"] for job in jobs} == {"not_launched"}
    assert history(remote, "plain", "%P") == [remote.head("main")]
    assert remote.read("resolved", "README") == "both"
    assert remote.files("mended") == {"README", "a", "fix", "later"}


def test_an_interrupted_workers_edits_are_set_aside_and_the_merge_starts_afresh(host, remote):
    diverge(remote, "b")
    script = """
        test $EXECUTOR_ATTEMPT = 2 || { echo half > README; kill -9 $$; }
        grep -q '^<<<<<<<' README
        git show $(grep -o 'refs/set-aside/[a-z-]*'):README > README
    """
    job = reconcile(host, remote, "b", script, max_attempts=2)

    host.once()

    succeeded(host, job)
    assert remote.read("b", "README") == "half"
    assert len(history(remote, "b")) == 2


def test_a_merge_that_cannot_begin_says_why(host, remote):
    heads = diverge(remote, "b")
    remote.commit({"a": ""}, "current")
    orphan = git(remote.clone, "commit-tree", "-m", "Unrelated", "HEAD^{tree}")
    git(remote.clone, "push", remote.url, f"{orphan}:refs/heads/orphan")
    jobs = {
        "bad_payload": reconcile(host, remote, "b", merge_commit="1" * 40),
        "wrong_branch": reconcile(host, remote, "absent"),
        "merge_failed": reconcile(host, remote, "orphan"),
        "nothing_to_merge": reconcile(host, remote, "current"),
        "conflicts_unresolved": reconcile(host, remote, "b", max_attempts=3),
    }
    off_base = reconcile(host, remote, "current", merge_commit=heads["b"])

    host.once()

    assert first_errors(host, jobs) == {kind: kind for kind in jobs}
    assert host.show(off_base)["error_kind"] == "bad_payload"
    assert {len(host.show(job)["attempts"]) for job in jobs.values()} == {1}
    assert "--agent" in host.show(jobs["conflicts_unresolved"])["error_message"]


def test_a_worker_that_does_not_simply_resolve_publishes_nothing(host, remote):
    workers = {
        "idle": ("git add README", "conflicts_unresolved"),
        "divider": ("sed -i '/^[<>]/d' README", "conflicts_unresolved"),
        "committed": (f"{RESOLVE}; git commit -am Mine", "history_rewritten"),
        "aborted": ("git merge --abort", "wrong_parents"),
        "red": ("echo neither > README", "checks_red"),
    }
    heads = diverge(remote, *workers, "skipped")
    jobs = {
        name: reconcile(host, remote, name, script, checks=["grep both README"])
        for name, (script, _) in workers.items()
    }
    skipped = rebase(host, remote, "skipped", "git cherry-pick --abort")

    host.once()

    assert first_errors(host, jobs) == {name: kind for name, (_, kind) in workers.items()}
    assert host.show(skipped)["error_kind"] == "history_rewritten"
    assert {name: remote.head(name) for name in heads} == heads


def test_a_conflict_without_markers_needs_a_decision(host, remote):
    diverge(remote, "idle", "kept", "removed", theirs={"README": None, "other": ""})
    idle = reconcile(host, remote, "idle", "true")
    jobs = [
        reconcile(host, remote, "kept", "git add README"),
        reconcile(host, remote, "removed", "rm README"),
    ]

    host.once()

    assert host.show(idle)["error_kind"] == "conflicts_unresolved"
    assert all(succeeded(host, job) for job in jobs)
    assert (remote.files("kept"), remote.files("removed")) == ({"README", "other"}, {"other"})


def test_a_moved_head_or_a_protected_change_completes_with_that_fact(host, make_remote):
    remote = make_remote({"README": "hello\n", ".executor.toml": 'protected = ["ci"]\n'})
    heads = {"clash": remote.commit({"ci": "ours"}, "clash")}
    heads |= diverge(remote, "edit", "stale", "race", theirs={"README": "theirs\n", "ci": "theirs"})
    race = f"{RESOLVE}; git -C '{remote.url}' branch -f race {heads['clash']}"
    jobs = [
        reconcile(host, remote, "clash", NEVER),
        reconcile(host, remote, "edit", f"{RESOLVE}; echo mine > ci"),
        reconcile(host, remote, "stale", NEVER, expected_head=heads["clash"]),
        reconcile(host, remote, "race", race),
    ]

    host.once()

    facts = [list(succeeded(host, job)["result"]) for job in jobs]
    assert facts == [["protected"], ["protected"], ["moved_head"], ["moved_head"]]
    assert {name: remote.head(name) for name in heads} == heads | {"race": heads["clash"]}


def test_a_push_that_fails_says_how_and_its_retry_keeps_what_was_pushed_meanwhile(host, remote):
    heads = diverge(remote, "rejected", "undone", "overtaken", ours={"a": ""})
    theirs = remote.commit({"theirs": ""}, "overtaken")
    remote.git("branch", "-f", "overtaken", heads["overtaken"])
    remote.hook("update", "test $1 != refs/heads/rejected")
    undo_once = "read old new ref; mkdir tried-${ref##*/} && git update-ref $ref $old"
    remote.hook("post-receive", undo_once)
    jobs = {
        "rejected": reconcile(host, remote, "rejected"),
        "undone": reconcile(host, remote, "undone"),
    }
    overtaken = rebase(host, remote, "overtaken")
    host.configure(retry_delay="1h")
    host.start()
    for job in (jobs["undone"], overtaken):
        until(lambda job=job: any(a["error_kind"] for a in host.show(job)["attempts"]))
    remote.git("branch", "-f", "overtaken", theirs)

    for job in (jobs["undone"], overtaken):
        host.ctl("cancel", job)
        host.ctl("retry", job)
    for job in (*jobs.values(), overtaken):
        host.wait(job)

    assert first_errors(host, jobs) == {"rejected": "push_rejected", "undone": "push_unconfirmed"}
    assert succeeded(host, jobs["undone"]) and succeeded(host, overtaken)
    assert "only publishing is left" in host.log(jobs["undone"], 2)
    assert remote.changed("overtaken") == {"a", "theirs"}


class ReadOnly(SimpleHTTPRequestHandler):
    def do_GET(self):
        return self.send_error(403) if "git-receive-pack" in self.path else super().do_GET()


def test_a_remote_that_may_only_be_read_refuses_the_push_as_unauthorized(host, remote):
    diverge(remote, "b", ours={"a": ""})
    remote.git("update-server-info")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(ReadOnly, directory=remote.path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        job = reconcile(host, remote, "b", repo=f"http://127.0.0.1:{server.server_port}/")
        host.once()
        server.shutdown()

    assert host.show(job)["error_kind"] == "push_unauthorized"


def test_a_secret_in_a_resolution_is_not_published(host, remote):
    heads = diverge(remote, "b")
    declare(host, remote)
    job = rebase(host, remote, "b", 'echo "$FOR_WORKER" > README', repo="shop")

    host.once()

    assert host.show(job)["error_kind"] == "secret_committed"
    assert remote.head("b") == heads["b"]


def test_an_agent_launched_for_each_conflict_has_all_its_cost_reported(claude, remote):
    for name in "ab":
        remote.commit({name: "ours\n"}, "work")
    remote.commit({"a": "theirs\n", "b": "theirs\n"})
    steps = (
        Shell("for f in $(git diff --name-only --diff-filter=U); do echo both >$f; done"),
        Say("Done."),
    )

    job = claude.finish(*steps, *steps, type="rebase", branch="work", agent="claude")

    job.ended("succeeded")
    assert [remote.read("work", name) for name in "ab"] == ["both", "both"]
    assert job.runs[0]["cost_usd"] == pytest.approx(4 * ANSWER_COST)


def test_after_its_push_a_rebase_waits_for_the_forges_verdict(host, gitea):
    endings = {"green": None, "red": "ci_failed", "closed": "pull_closed", "moved": "head_moved"}
    host.configure(gitea.table())
    diverge(gitea, *endings, ours={"a": ""})
    pulls = {name: gitea.open_pull(name) for name in endings}
    jobs = {name: host.submit(type="rebase", repo="app", pr=pulls[name]) for name in pulls}
    host.start()
    for job in jobs.values():
        host.await_output(job, "waiting for CI")

    gitea.close_pull(pulls["closed"])
    gitea.commit({"theirs": ""}, "moved")
    gitea.status(gitea.head("red"), "failure", "lint")
    for job in (jobs["closed"], jobs["moved"], jobs["red"]):
        host.wait(job)
    assert host.show(jobs["green"])["state"] == "running"
    gitea.status(gitea.head("green"), "success")

    assert {name: host.wait(job)["error_kind"] for name, job in jobs.items()} == endings
    assert gitea.git("rev-parse", "red^") == gitea.head("main")


@pytest.mark.parametrize("outage", [ErrorKind.FORGE_UNAVAILABLE, ErrorKind.FORGE_RATE_LIMITED])
def test_a_forge_that_is_silent_until_the_deadline_leaves_it_unverified(monkeypatch, outage):
    branch = Mock(attempt=Mock(job=Mock(timeout=60)))
    branch.attempt.scope.deadline = now()
    monkeypatch.setattr(phases, "current_pull", Mock(side_effect=AttemptError(outage)))

    with pytest.raises(AttemptError, match="the forge to answer") as raised:
        _await_green(branch, "1" * 40)

    assert raised.value.kind is ErrorKind.UNVERIFIED
