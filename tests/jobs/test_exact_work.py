"""What is published is the worker's work, whole, and only the job's own."""

import pytest

from tests.support.remote import git


def evidence(job):
    return job["attempts"][-1]["evidence"]


def left_out(job):
    return {each["path"]: each["why"] for each in evidence(job)["left_out"]}


def publish(host, remote, script, **job):
    return host.finish(script, repo=remote.url, **{"branch": "b", "max_attempts": 1, **job})


def test_what_the_worker_staged_is_published_even_if_it_is_ignored(host, make_remote):
    remote = make_remote({".gitignore": "dist/\n*.lock\n", "dist/a": "a", "dist/old": "old"})
    script = """git mv dist/a dist/b; echo 1 > deps.lock; git add -f deps.lock; echo 2 > deps.lock
                git rm -q --cached dist/old; touch dist/junk other.lock"""

    job = publish(host, remote, script)

    assert remote.files("b") == {".gitignore", "dist/b", "deps.lock"}
    assert remote.read("b", "deps.lock") == "2"
    assert left_out(job) == {}


def test_what_was_added_by_force_is_still_work_in_the_next_attempt(host, make_remote):
    remote = make_remote({".gitignore": "dist/\n*.lock\n", "dist/a": "a"})
    script = """test $EXECUTOR_ATTEMPT = 1 || exit 0
                git mv dist/a dist/b; touch deps.lock junk.lock; git add -f deps.lock; exit 1"""

    publish(host, remote, script, max_attempts=2, resumable=True)

    assert remote.files("b") == {".gitignore", "dist/b", "deps.lock"}


@pytest.mark.parametrize(
    ("script", "name", "text"),
    [("git mv dos moved", "moved", "1\r\n2"), ("git add --renormalize .", "dos", "1\n2")],
)
def test_line_endings_are_as_the_worker_staged_them(host, make_remote, script, name, text):
    remote = make_remote({"dos": "1\r\n2"})
    remote.commit({".gitattributes": "* text=auto\n"})

    publish(host, remote, script)

    assert remote.read("b", name) == text


def test_a_change_of_line_endings_alone_is_still_work_in_the_next_attempt(host, make_remote):
    remote = make_remote({"dos": "1\r\n2"})
    script = """test $EXECUTOR_ATTEMPT = 1 || exit 0
                echo 'dos eol=crlf' > .gitattributes; git add --renormalize dos; exit 1"""

    publish(host, remote, script, max_attempts=2, resumable=True)

    assert remote.read("b", "dos") == "1\n2"


def test_a_file_whose_staged_content_is_gone_is_read_from_the_disk(host, remote):
    publish(host, remote, "echo 1 > new; git add new; rm -r .git/objects/??")

    assert remote.read("b", "new") == "1"


def test_an_edit_that_leaves_a_files_size_and_second_as_they_were_is_published(host, make_remote):
    remote = make_remote({"VERSION": "1\n"})
    script = """echo 2 > VERSION; touch new; git add new; second=$(date +%s)
                until [ $(date +%s) != $second ]; do sleep 0.05; done"""
    for branch in "abc":  # The edit nearly always falls in the second of the checkout.
        host.submit(script, repo=remote.url, branch=branch)

    host.once()

    assert [remote.read(branch, "VERSION") for branch in "abc"] == ["2"] * 3


def test_a_sparse_checkout_deletes_nothing(host, make_remote):
    remote = make_remote({"a/1": "1", "b/2": "2"})

    publish(host, remote, "git sparse-checkout set a; test ! -e b; echo 3 > a/3")

    assert remote.changed("b") == {"a/3"}


def test_env_templates_and_moved_env_files_are_work_and_any_other_is_named(host, make_remote):
    remote = make_remote({".env.test": "PORT=1"})
    templates = [".env.example", ".env.sample", "a/.env.template", ".env.local.dist"]
    script = f"mkdir a; mv .env.test .env.ci; echo PORT= | tee .env.local {' '.join(templates)}"

    job = publish(host, remote, script)

    assert remote.files("b") == {*templates, ".env.ci"}
    assert left_out(job) == {".env.local": "env_file"}


def test_a_kept_folder_with_tracked_files_keeps_only_what_setup_made(host, make_remote):
    policy = """setup = ["mkdir -p .yarn/cache modules; touch .yarn/cache/a .yarn/state modules/a"]
                keep = [".yarn/", "modules/", "__pycache__/"]"""
    remote = make_remote({".executor.toml": policy, ".yarn/releases/old": ""})
    script = """mkdir -p .yarn/patches pkg/__pycache__
                touch .yarn/releases/new .yarn/patches/p .yarn/cache/b modules/b
                touch pkg/mod.py pkg/__pycache__/mod.pyc"""

    job = publish(host, remote, script)

    assert remote.changed("b") == {".yarn/releases/new", ".yarn/patches/p", "pkg/mod.py"}
    kept = [".yarn/cache/", ".yarn/state", "modules/", "pkg/__pycache__/"]
    assert left_out(job) == dict.fromkeys(kept, "kept")


def test_a_kept_folder_takes_new_work_after_its_last_tracked_file_is_gone(host, make_remote):
    remote = make_remote({".executor.toml": 'keep = [".yarn/"]', ".yarn/releases/old": ""})
    script = """git rm -q .yarn/releases/old; git commit -qm Remove
                mkdir -p .yarn/releases; touch .yarn/releases/new"""

    publish(host, remote, script)

    assert remote.files("b") == {".executor.toml", ".yarn/releases/new"}


@pytest.mark.parametrize(
    "script",
    [
        "echo clear > vault/new",
        "echo clear > vault/old",
        "git mv README vault/readme",
        "echo clear > vault/new; git add -A; git commit -qm x; git rm -q vault/new; touch other",
        "rm .gitattributes; echo clear > vault/new",
    ],
)
def test_a_file_that_would_skip_its_filter_is_refused_by_name(host, make_remote, script):
    files = {".gitattributes": "vault/** filter=git-crypt\n", "vault/old": "x", "README": "hi"}
    remote = make_remote(files)
    host.configure(f'[repos.r]\nurl = "{remote.url}"\nshare_checkpoints = true\n')

    job = publish(host, remote, script)

    assert job["error_kind"] == "unstorable"
    assert "vault/" in job["error_message"]
    assert "filter=git-crypt" in job["error_message"]
    assert remote.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert evidence(job)["checkpoint"]


def test_filtered_files_may_be_moved_and_an_optional_filter_may_be_skipped(host, make_remote):
    remote = make_remote(
        {
            ".gitattributes": "vault/** filter=git-crypt\n*.ipynb filter=nbstripout\n",
            ".executor.toml": 'optional_filters = ["nbstripout"]',
            "vault/old": "cipher",
        }
    )

    publish(host, remote, "git mv vault/old vault/new; echo 1 > a.ipynb")

    assert {"vault/new", "a.ipynb"} <= remote.files("b")


@pytest.mark.parametrize(("name", "why"), [("wide.txt", "attributes"), ("git~1", "refused_name")])
def test_a_file_that_git_cannot_store_fails_the_job_and_spares_the_rest(
    host, make_remote, name, why
):
    remote = make_remote({".gitattributes": "wide.txt working-tree-encoding=UTF-16\n"})

    job = publish(host, remote, f"echo odd > {name}; echo 1 > a; echo 1 > z")

    assert (job["error_kind"], remote.head("b")) == ("unstorable", None)
    assert name in job["error_message"]
    assert left_out(job) == {name: why}
    patch = host.ctl("diff", job["id"]).stdout
    assert "+++ b/a" in patch
    assert "+++ b/z" in patch


BUMP = "echo $(($(cat VERSION) + 1)) > VERSION"
FAILS_ONCE = 'test "$EXECUTOR_ATTEMPT" != 1'


@pytest.mark.parametrize(("resumable", "version"), [(False, "2"), (True, "3")])
def test_a_retry_runs_a_command_on_its_own_output_only_if_it_is_resumable(
    host, make_remote, resumable, version
):
    remote = make_remote({"VERSION": "1\n"})

    job = publish(host, remote, BUMP, checks=[FAILS_ONCE], max_attempts=2, resumable=resumable)

    assert remote.read("b", "VERSION") == version
    [check] = evidence(job)["verification"]["checks"]
    assert check["flaky"] is not resumable


def test_the_earlier_try_of_a_command_is_set_aside(host, remote, tmp_path):
    script = """if [ $EXECUTOR_ATTEMPT = 1 ]; then echo first > early; exit 1; fi
                test ! -e early; git show set-aside/earlier-try:early > seen; exit 1"""
    job = publish(host, remote, script, max_attempts=2)

    host.ctl("checkout", job["id"], tmp_path / "out")

    assert (tmp_path / "out/seen").read_text() == "first\n"
    assert git(tmp_path / "out", "show", "set-aside/earlier-try:early") == "first"


def test_the_retry_of_a_resume_starts_from_the_work_that_it_took_over(host, make_remote):
    remote = make_remote({"VERSION": "1\n"})
    publish(host, remote, "echo 10 > VERSION; exit 1")

    publish(host, remote, BUMP, type="resume", checks=[FAILS_ONCE], max_attempts=2)

    assert remote.read("b", "VERSION") == "11"


@pytest.mark.parametrize("resumable", [False, True])
@pytest.mark.parametrize("was_verified", [False, True])
def test_a_commit_that_was_pushed_off_the_base_never_comes_back(
    host, remote, resumable, was_verified
):
    start = remote.head("main")
    remote.commit({"leak": "oops"})
    remote.hook("pre-receive", "exit 1")
    checks = [] if was_verified else [FAILS_ONCE]
    job = publish(host, remote, "echo 1 >> work", checks=checks, resumable=resumable)
    remote.hook("pre-receive", "exit 0")
    remote.git("update-ref", "refs/heads/main", start)

    host.ctl("retry", job["id"])
    host.once()

    if resumable:
        assert (host.show(job["id"])["error_kind"], remote.head("b")) == ("broken_lineage", None)
    else:
        assert (remote.changed("b"), remote.read("b", "work")) == ({"work"}, "1")
        assert remote.git("rev-parse", "b^") == start


def test_a_long_task_with_no_spaces_keeps_its_first_words(host, remote):
    task = "価格の丸め処理を修正してください。" * 6

    publish(host, remote, "touch new", prompt=task)

    assert remote.git("log", "-1", "--format=%s", "b") == f"{task[:69]}..."


def test_a_ticket_cannot_skip_ci_or_close_issues_through_the_commit_message(host, remote):
    orders = ["[skip ci]", "[CI SKIP]", "[no ci]", "[skip actions]", "***NO_CI***", "fixes GH-8"]
    orders += ["skip-checks: true", "Closes https://example.com/o/r/issues/8", "resolves o/r#8"]

    publish(host, remote, "touch new", prompt="Tidy [skip ci]\n\n" + "\n".join(orders))

    message = remote.git("log", "-1", "--format=%B", "b")
    assert [order for order in orders if order in message] == []
    assert all(order in message.replace("\u2060", "") for order in orders)


def test_a_conflict_workers_other_edits_are_named(host, make_remote):
    remote = make_remote({"a": "0\n", "other": "0\n"})
    remote.commit({"a": "ours\n"}, "b")
    remote.commit({"a": "theirs\n"})

    job = publish(host, remote, "echo both > a; echo sly > other", type="rebase")

    assert job["state"] == "succeeded"
    assert evidence(job)["edited_beyond_conflicts"] == ["other"]


def test_a_change_outside_allowed_paths_is_refused(host, make_remote):
    remote = make_remote({"docs/a": "", "src/a": ""})

    def submit(branch, script):
        options = ["--branch", branch, "--allowed-path", "docs/", "--max-attempts", 1]
        return int(host.ctl("submit", "--repo", remote.url, *options, "--", *script).stdout)

    inside = submit("in", ["touch", "docs/b"])
    outside = submit("out", ["git", "mv", "src/a", "docs/b"])
    host.once()

    assert host.show(inside)["state"] == "succeeded"
    assert "outside allowed_paths" in host.show(outside)["error_message"]
    assert "src/a" in host.show(outside)["error_message"]
    assert remote.head("out") is None


@pytest.mark.parametrize(
    ("path", "allowed"),
    [("src/docs/a", False), ("src/NEWS", False), ("NEWS", True), ("src/a.md", True)],
)
def test_an_allowed_name_is_allowed_only_at_the_root(host, make_remote, path, allowed):
    remote = make_remote({"src/docs/a": ""})

    publish(host, remote, f"echo 1 > {path}", allowed_paths=["docs/", "NEWS", "*.md"])

    assert bool(remote.head("b")) is allowed


def test_an_agent_is_told_its_allowed_paths(host, remote):
    host.configure('[agents.mine]\nargv = ["tee", "told"]\n')

    host.finish(repo=remote.url, branch="b", agent="mine", prompt="go", allowed_paths=["told"])

    assert "Change only these paths: told." in remote.read("b", "told")


def test_a_checkout_commits_what_the_worker_added_by_force(host, make_remote, tmp_path):
    remote = make_remote({".gitignore": "dist/\n", "dist/a": "a"})
    job = publish(host, remote, "git mv dist/a 'dist/b *'; touch dist/junk; exit 1")

    host.ctl("checkout", job["id"], out := tmp_path / "out")

    git(out, "add", "-A")
    assert git(out, "ls-files").splitlines() == [".gitignore", "dist/b *"]


def test_a_rebase_does_not_replay_a_commit_that_was_pushed_off_the_base(host, remote):
    before = remote.head("main")
    remote.commit({"secret": "s"})
    publish(host, remote, "touch own")
    tree = git(remote.clone, "rev-parse", f"{before}^{{tree}}")
    rewritten = git(remote.clone, "commit-tree", tree, "-p", before, "-m", "Go on")
    git(remote.clone, "push", "-qf", remote.url, f"{rewritten}:refs/heads/main")

    job = publish(host, remote, "true", type="rebase")

    assert job["state"] == "succeeded"
    assert remote.files("b") == remote.files("main") | {"own"}


def test_a_job_that_may_change_nothing_succeeds_quietly(host, remote):
    job = publish(host, remote, "true", allow_no_change=True)

    assert (job["state"], job["attempts"][-1]["result"]) == ("succeeded", {"no_change": True})


def test_what_an_earlier_attempt_left_out_is_still_named_when_its_work_is_published(host, remote):
    script = 'touch new; if [ "$EXECUTOR_ATTEMPT" = 1 ]; then touch .env; exit 1; fi'

    job = publish(host, remote, script, max_attempts=2, resumable=True)

    assert (job["state"], left_out(job)) == ("succeeded", {".env": "env_file"})
