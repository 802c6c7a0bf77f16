"""A worker's own git habits count as in any clone, and a branch holds only its own work."""

import pytest

from tests.jobs.test_exact_work import left_out, publish
from tests.jobs.test_fresh_checks import policy
from tests.support.remote import git


def test_what_the_worker_excluded_is_not_published_unless_it_added_it(host, make_remote):
    remote = make_remote({".gitignore": "!wanted.log\n"} | policy(keep=["cache/"]))
    script = """echo '*.log' >> .git/info/exclude; mkdir cache
                touch work notes.log wanted.log forced.log cache/a; git add -f forced.log"""

    job = publish(host, remote, script)

    assert remote.changed("b") == {"work", "wanted.log", "forced.log"}
    assert left_out(job) == {"cache/": "kept"}


def test_a_worker_cannot_skip_ci_through_its_own_commit_message(host, remote):
    publish(host, remote, "touch new; git add new; git commit -m 'Tidy [skip ci]'")

    assert remote.git("log", "-1", "--format=%s", "b") == "Tidy [\u2060skip ci]"


def merge_base_into_branch(remote, **own_edits):
    git(remote.clone, "fetch", "-q", remote.url, "b")
    git(remote.clone, "checkout", "-q", "--detach", "FETCH_HEAD")
    git(remote.clone, "merge", "-q", "--no-commit", remote.head("main"))
    for name, text in own_edits.items():
        (remote.clone / name).write_text(text)
    git(remote.clone, "commit", "-qam", "Merge")
    git(remote.clone, "push", "-q", remote.url, "HEAD:b")


@pytest.mark.parametrize("history", ["reset", "merged", "edited in a merge"])
def test_a_rebase_takes_out_what_was_pushed_off_the_base_or_refuses(host, remote, history):
    start = remote.head("main")
    remote.commit({"leak": "oops"})
    publish(host, remote, "echo 1 > work")
    remote.git("update-ref", "refs/heads/main", start)
    if history != "reset":
        remote.commit({"later": ""})
        merge_base_into_branch(remote, **({} if history == "merged" else {"work": "2"}))
    before = remote.head("b")

    job = publish(host, remote, None, type="rebase")

    if history == "edited in a merge":
        assert (job["error_kind"], remote.head("b")) == ("broken_lineage", before)
    else:
        assert (remote.changed("b"), remote.git("rev-parse", "b^")) == (
            {"work"},
            remote.head("main"),
        )
