import json

from tests.support.host import sh
from tests.support.remote import git


def test_exec_publishes_the_tested_commit_and_leaves_the_users_checkout_alone(host, remote):
    git(remote.clone, "checkout", "-q", "main")
    (remote.clone / "README").write_text("my unsaved edit\n")
    index = (remote.clone / ".git/index").read_bytes()

    done = host.run(
        *("executor", "exec", "--repo", remote.clone, "--branch", "b"),
        *("--check", "test -f new", "--", *sh("echo working; echo 1 > new")),
    )

    assert "working\n" in done.stdout
    [attempt] = json.loads(host.ctl("show", 1, "--json").stdout)["attempts"]
    head = git(remote.clone, "rev-parse", "b")
    assert attempt["evidence"]["verification"]["tested_head"] == head
    assert attempt["evidence"]["publication"]["head"] == head
    assert git(remote.clone, "diff", "--name-only", "main", "b") == "new"
    assert (remote.clone / "README").read_text() == "my unsaved edit\n"
    assert (remote.clone / ".git/index").read_bytes() == index


def test_48_jobs_on_one_repository_each_publish_only_their_own_change(host, remote):
    jobs = [
        host.submit(f"echo {n} > file{n}", repo=remote.url, branch=f"b{n}", checks=["ls file*"])
        for n in range(48)
    ]

    host.once("--slots", 16)

    for n, job in enumerate(map(host.show, jobs)):
        assert (job["state"], len(job["attempts"])) == ("succeeded", 1), job
        assert remote.changed(f"b{n}") == {f"file{n}"}
        assert remote.head(f"b{n}") == job["attempts"][0]["evidence"]["verification"]["tested_head"]


def test_a_job_killed_at_its_timeout_continues_with_every_edit(host, remote):
    job = host.finish(
        """if [ $EXECUTOR_ATTEMPT = 1 ]; then
             echo one > committed; git add committed; git commit -qm First
             echo edited > README; echo new > untracked; exec sleep 600
           fi
           git status --porcelain > $EXECUTOR_ARTIFACTS/status; cat""",
        repo=remote.url,
        branch="b",
        timeout="4s",
        resumable=True,
    )

    assert [a["classification"] for a in job["attempts"]] == ["timeout", "clean_exit"]
    assert job["state"] == "succeeded"
    assert (host.home.artifacts / "1.2/status").read_text() == " M README\n?? untracked\n"
    assert host.log(1, 2).startswith("You are continuing earlier work from its checkpoint.")
    assert remote.changed("b") == {"committed", "README", "untracked"}
    assert remote.git("log", "--format=%s", "main..b").split("\n") == ["Run sh", "First"]
