"""What a recurring series does about the things that people do to it, on a real Gitea."""

from contextlib import suppress

import pytest

from tests.support.gitea import WRITER
from tests.support.remote import git
from tests.support.waiting import until

BRANCH = "executor/bump"
LINES = "".join(f"{n}\n" for n in range(9))


@pytest.fixture
def app(host, make_gitea):
    gitea = make_gitea({"versions": LINES})
    host.configure(gitea.table())
    host.start()
    return gitea


def night(host, version, repo="app", kind=None):
    job = host.finish(
        f"sed -i '$s/.*/{version}/' versions", recurring="bump", repo=repo, checks=["true"]
    )
    assert job["error_kind"] == kind, job["error_message"]
    return job["attempts"][-1]["result"]


def states(app):
    return [pull["state"] for pull in app.pulls()]


def test_a_change_is_pushed_once_and_stays_declined_until_it_differs(host, app):
    night(host, "a")
    head = app.head(BRANCH)
    app.commit({"versions": f"a new first line\n{LINES}"})
    assert night(host, "a") == {"no_change": True, "unchanged": head}
    assert app.head(BRANCH) == head

    app.close_pull(1)
    app.api("DELETE", f"/branches/{BRANCH}")
    assert night(host, "a")["declined"] == app.pull(1)["html_url"]
    assert (app.head(BRANCH), states(app)) == (None, ["closed"])
    night(host, "b")
    assert states(app) == ["closed", "open"]


def test_what_the_base_has_overtaken_is_closed_and_that_is_no_refusal(host, app):
    night(host, "a")
    app.commit({"versions": LINES.replace("8", "a")})
    assert night(host, "a")["closed"] == app.pull(1)["html_url"]
    assert "Closed as outdated" in app.pull(1)["body"] and states(app) == ["closed"]

    app.commit({"versions": LINES})
    night(host, "a")
    assert states(app) == ["closed", "open"]


@pytest.mark.parametrize("style", ["merge", "rebase"])
def test_the_update_button_does_not_end_a_series_but_a_persons_commit_is_kept(host, app, style):
    night(host, "a")
    base = app.commit({"other": ""})
    app.api("POST", "/pulls/1/update", style=style, user=WRITER)
    assert app.git("merge-base", BRANCH, "main") == base
    assert "unchanged" in night(host, "a")
    app.api("PATCH", "/pulls/1", {"title": "Mine", "body": f"Note.\n{app.pull(1)['body']}"})
    night(host, "b")
    assert app.read(BRANCH, "versions").endswith("b")
    assert (app.pull(1)["title"], app.pull(1)["body"][:5]) == ("Mine", "Note.")

    theirs = app.commit({"theirs": ""}, BRANCH)
    night(host, "c", kind="stale_branch")
    assert app.head(BRANCH) == theirs


def test_a_series_knows_its_rebased_change_though_the_body_was_rewritten(host, app):
    night(host, "a")
    app.api("PATCH", "/pulls/1", {"body": "My own words."})
    app.commit({"other": ""})
    app.api("POST", "/pulls/1/update", style="rebase", user=WRITER)

    night(host, "b")

    assert app.read(BRANCH, "versions").endswith("b")


def test_a_series_goes_on_after_a_squash_and_leaves_a_retargeted_pull_request(host, app):
    night(host, "a")
    theirs = app.commit({"theirs": ""}, BRANCH)
    until(lambda: app.pull(1)["head"]["sha"] == theirs)

    def squash():
        with suppress(AssertionError):  # Gitea may still be checking the push.
            return app.merge(1, "squash")

    until(squash, 120)
    night(host, "b")
    assert states(app) == ["closed", "open"]

    head, _ = app.head(BRANCH), app.commit({"r": ""}, "release")
    until(lambda: len(app.api("GET", "/branches")) == 3)
    app.api("PATCH", "/pulls/2", {"base": "release"})
    night(host, "c", kind="wrong_branch")
    assert app.head(BRANCH) == head


def test_on_a_plain_remote_the_same_change_is_not_pushed_again(host, make_remote):
    remote = make_remote({"versions": LINES})
    night(host, "a", remote.url)
    remote.commit({"other": ""})
    git(remote.clone, "pull", "-q", "--no-rebase", remote.url, BRANCH)
    git(remote.clone, "push", "-q", remote.url, f"HEAD:{BRANCH}")
    assert night(host, "a", remote.url)["unchanged"] == remote.head(BRANCH)
