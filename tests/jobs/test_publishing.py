import sqlite3
import subprocess
import tempfile
from contextlib import closing

import pytest

from tests.support.processes import alive, own_children
from tests.support.programs import require
from tests.support.remote import git
from tests.support.waiting import until


def kinds(job):
    return [attempt["error_kind"] for attempt in job["attempts"]]


def verification(job):
    return job["attempts"][-1]["evidence"]["verification"]


def run_all(host, repo, **jobs):
    """One attempt at each job, on the branch of its name."""
    common = {"repo": repo, "max_attempts": 1, "script": "echo 1 > new"}
    ids = {name: host.submit(**{**common, "branch": name, **job}) for name, job in jobs.items()}
    host.once()
    return {name: host.show(job_id) for name, job_id in ids.items()}


def test_only_verified_work_is_published(host, make_remote):
    remote = make_remote({"README": "", "ci/run": "", ".executor.toml": 'protected = ["ci/"]'})
    theirs = remote.commit({"theirs": ""}, "taken")
    refused = {
        "red": ("check_failed", {"checks": ["false", "true"]}),
        "edited": ("stale_evidence", {"checks": ["echo x > README"]}),
        "moved": ("stale_evidence", {"checks": ["git commit --allow-empty -m x"]}),
        "idle": ("no_change", {"script": "git commit --allow-empty -m x"}),
        "protected": ("protected_path", {"script": "git mv ci/run run; git commit -m x"}),
        "policy": ("protected_path", {"script": "rm .executor.toml"}),
        "orphan": ("broken_lineage", {"script": "git checkout --orphan o; git commit -m x"}),
        "taken": ("stale_branch", {}),
        "drifted": ("head_moved", {"expected_head": theirs}),
        "baseless": ("base_missing", {"base": "absent"}),
        "main": ("invalid_job", {}),
        "hurried": ("no_time", {"timeout": "1m", "checks": [{"run": "true", "timeout": "1m"}]}),
        "slow": ("check_failed", {"checks": [{"run": "sleep 600", "timeout": "0.1s"}]}),
    }

    jobs = run_all(host, remote.url, unchecked={}, **{n: job for n, (_, job) in refused.items()})

    assert {n: kinds(jobs[n]) for n in refused} == {n: [kind] for n, (kind, _) in refused.items()}
    assert remote.git("branch", "--format=%(refname:short)").split() == [
        "main",
        "taken",
        "unchecked",
    ]
    assert remote.head("taken") == theirs
    assert [check["exit_code"] for check in verification(jobs["red"])["checks"]] == [1, 0]
    assert verification(jobs["edited"])["verdict"] == "stale"
    assert verification(jobs["unchecked"])["verdict"] == "not_declared"


def test_the_worker_is_stopped_in_time_for_the_stated_timeouts_of_checks(host, remote):
    checks = [{"run": "true", "timeout": "3299s"}]
    job = run_all(host, remote.url, b={"script": "sleep 30", "timeout": "1h", "checks": checks})

    assert kinds(job["b"]) == ["timeout"]


def test_a_push_never_overwrites_a_commit_that_arrived_meanwhile(host, remote):
    theirs = remote.commit({"theirs": ""}, "elsewhere")
    remote.hook("update", '[ "$1" != refs/heads/declined ] || { echo not today; exit 1; }')

    jobs = run_all(
        host,
        remote.url,
        raced={"checks": [f"git -C {remote.path} branch raced {theirs}"]},
        declined={},
    )

    assert (kinds(jobs["raced"]), remote.head("raced")) == (["head_moved"], theirs)
    assert kinds(jobs["declined"]) == ["push_rejected"]
    assert "not today" in jobs["declined"]["attempts"][0]["error_message"]


def test_a_push_counts_only_once_it_is_read_back(host, remote):
    remote.hook("post-receive", "git update-ref -d refs/heads/b; rm hooks/post-receive")

    job = host.finish("echo 1 >> new", repo=remote.url, branch="b")

    assert kinds(job) == ["push_unconfirmed", None]
    assert job["attempts"][1]["classification"] == "not_launched"
    assert remote.read("b", "new") == "1"


def test_the_queue_is_asked_just_before_the_push(host, remote):
    host.configure(heartbeat="10m", lease="2h")
    go = host.folder / "go"
    check = f"echo check$?; until [ -e {go} ]; do sleep 0.02; done"
    job = host.submit("echo 1 > new", repo=remote.url, branch="b", checks=[check])
    host.start()
    host.await_output(job, "check0")
    # Behind the supervisor's back, as another host would.
    with closing(sqlite3.connect(host.home.database, timeout=60)) as database, database:
        database.execute("UPDATE jobs SET stop_requested = 1")
    go.touch()

    assert host.wait(job)["state"] == "cancelled"
    assert remote.head("b") is None


def test_checks_see_the_commit_and_what_setup_makes_and_nothing_else(host, make_remote):
    policy = """
        setup = ["mkdir -p deps; [ -e deps/lib ] || { echo good > deps/lib; echo cold$?; }"]
        fix = ["echo fixed >> new"]
        keep = ["deps/"]
        checks = ["test ! -e junk", "grep -x good deps/lib", "test ! -e deps/extra"]
    """
    remote = make_remote({".gitignore": "junk\n", ".executor.toml": policy})
    host.configure(slots=1)
    script = "grep good deps/lib; echo 1 > new; touch junk deps/extra; echo bad > deps/lib"

    jobs = run_all(
        host, remote.url, a={"script": script}, b={"script": script}, idle={"script": "true"}
    )

    assert [kinds(job) for job in jobs.values()] == [[None], [None], ["no_change"]]
    assert (remote.changed("b"), remote.read("b", "new")) == ({"new"}, "1\nfixed")
    assert [host.log(job["id"]).count("cold0") for job in jobs.values()] == [1, 0, 0]


def test_settings_replace_parts_of_the_policy(host, make_remote):
    policy = 'setup = ["false"]\nchecks = ["false"]\nprotected = ["new"]\nfix = ["touch fixed"]'
    remote = make_remote({".executor.toml": policy})
    host.configure(
        f'[repos.r]\nurl = "{remote.url}"\nsetup = []\nchecks = ["true"]\nprotected = []'
    )

    assert kinds(run_all(host, "r", b={})["b"]) == [None]
    assert remote.changed("b") == {"new", "fixed"}


def test_nothing_is_launched_on_a_base_that_is_not_ready(host, make_remote):
    remote = make_remote()
    policies = {
        "dirty_worktree": 'setup = ["echo x > README; touch stray"]',
        "setup_failed": 'setup = ["false"]',
        "invalid_policy": "setup = [",
    }
    for kind, policy in policies.items():
        remote.commit({".executor.toml": policy}, f"base/{kind}")

    jobs = run_all(host, remote.url, **{kind: {"base": f"base/{kind}"} for kind in policies})

    for kind, job in jobs.items():
        assert (kinds(job), job["attempts"][0]["classification"]) == ([kind], "not_launched")
    assert "README, stray" in jobs["dirty_worktree"]["attempts"][0]["error_message"]


@pytest.fixture(params=["ssh", "gpg"])
def signing(request, host):
    """A key, and the git configuration that trusts it."""
    if request.param == "ssh":
        key, signers = host.folder / "key", host.folder / "signers"
        subprocess.run([require("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", key], check=True)
        signers.write_text(f"bot@example.invalid {key.with_suffix('.pub').read_text()}")
        yield key, f"gpg.ssh.allowedSignersFile={signers}"
        return
    with tempfile.TemporaryDirectory() as keyring:  # The agent's socket needs a short path.
        host.env["GNUPGHOME"] = keyring
        make = ("--batch", "--passphrase", "", "--quick-gen-key", "bot@example.invalid", "ed25519")
        subprocess.run([require("gpg"), *make], env=host.env, check=True)
        subprocess.run(["gpgconf", "--kill", "all"], env=host.env, check=True)
        until(lambda: not any(map(alive, own_children())))
        yield "bot@example.invalid", "gpg.program=gpg"


def test_every_commit_has_the_configured_author_and_signature(host, remote, signing):
    key, trust = signing
    author = "Night bot <bot@example.invalid>"
    host.configure(f'[repos.r]\nurl = "{remote.url}"\nauthor = "{author}"\nsigning_key = "{key}"')
    script = "touch a; git add a; git commit -m A --author 'Other <o@example.invalid>'; touch b"

    job = run_all(host, "r", b={"script": script, "checks": ["true"]})["b"]

    assert (kinds(job), verification(job)["tested_head"]) == ([None], remote.head("b"))
    log = ["git", "-C", remote.path, "-c", trust, "log", "--format=%G? %an <%ae> %cn", "main..b"]
    shown = subprocess.check_output(log, env=host.env, text=True)
    assert shown == f"G {author} Night bot\n" * 2


def test_shallow_and_sha256_remotes_work(host, remote, tmp_path):
    remote.commit({"second": ""})
    shallow, sha256 = tmp_path / "shallow", tmp_path / "sha256"
    git(tmp_path, "clone", "--bare", "--depth=1", f"file://{remote.path}", shallow)
    git(tmp_path, "init", "-b", "main", "--object-format=sha256", sha256)
    git(sha256, "commit", "--allow-empty", "-m", "First")
    script = "git log; touch a; git add a; git commit -m A; touch b"

    for path in (shallow, sha256):
        job = run_all(host, str(path), work={"script": script, "checks": ["git log"]})["work"]

        assert kinds(job) == [None], job
        assert git(path, "diff", "--name-only", "main", "work") == "a\nb"


def test_a_recurring_job_replaces_only_its_own_commits(host, remote):
    def night(script):
        return run_all(host, remote.url, bump={"script": script, "recurring": "bump"})["bump"]

    assert night("true")["attempts"][0]["result"] == {"no_change": True}
    assert remote.head("bump") is None
    night("touch one; git add one; git commit -m One; touch more")
    assert kinds(night("touch two")) == [None]
    assert remote.changed("bump") == {"two"}
    theirs = remote.commit({"theirs": ""}, "bump")
    assert (kinds(night("touch three")), remote.head("bump")) == (["stale_branch"], theirs)


def test_a_command_is_checked_as_it_left_the_tree_and_publishes_nothing(host, remote):
    theirs = remote.commit({"theirs": ""}, "b")
    script, checks = "test -e theirs; touch new .env", ["test -e new", "test ! -e .env"]

    job = host.finish(script, repo=remote.url, base="b", checks=checks)

    assert (kinds(job), remote.head("b")) == ([None], theirs)


def test_links_and_converted_line_endings_are_not_taken_for_edits(host, make_remote):
    remote = make_remote({"against.txt": "committed before its attribute\r\n", "run.bat": "a\n"})
    (remote.clone / "link").symlink_to("run.bat")
    (remote.clone / ".gitattributes").write_text("*.bat text eol=crlf\n*.txt text eol=lf\n")
    git(remote.clone, "add", "link", ".gitattributes")
    git(remote.clone, "commit", "-m", "Add attributes")
    git(remote.clone, "push", remote.url, "HEAD:main")
    script = "touch -d yesterday against.txt run.bat; echo 1 > new"

    job = run_all(host, remote.url, b={"script": script, "checks": ["test -L link"]})["b"]

    assert (kinds(job), remote.changed("b")) == ([None], {"new"})


def test_a_job_that_runs_no_checks_reserves_no_time_for_them(host, make_remote):
    remote = make_remote({".executor.toml": 'checks = [{ run = "true", timeout = "20m" }]'})
    script = """echo '{"verdict": "approve"}' > "$EXECUTOR_RESULT_FILE" """

    job = host.finish(script, type="spec_review", repo=remote.url, prompt="spec", timeout="10m")

    assert job["state"] == "succeeded"
