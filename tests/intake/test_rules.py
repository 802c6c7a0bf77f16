"""Whose words count, and what each order does. These poll in-process, and run no job."""

import re

import pytest

from executor.config.home import Home
from executor.config.settings import repo_identity
from executor.forge.protocol import OWN_MARK
from executor.host.doctor import examine
from executor.host.forge_doctor import forge_gaps
from executor.intake.poll import TurnLost
from executor.intake.poll import poll as poll_once
from executor.model.errors import AttemptError
from executor.model.intake import IntakeRequest, issue_of
from tests.support.gitea import BOT
from tests.support.trackers import FailingFront, OnGitea

only_github = pytest.mark.parametrize("site", ["github"], indirect=True)


def states(jobs):
    return [each.state for each in jobs]


def test_a_writers_label_becomes_one_job_and_a_strangers_none(site, poll):
    number = site.labelled_issue("Fix it", "Seen.<!-- HIDDEN -->\u200b", by="outsider")
    site.label(strangers := site.open_issue("Mine", by="outsider"), by="outsider")
    site.comment(site.open_issue("Not labelled"), "/executor do it", by="outsider")

    [job] = poll()

    assert (job.job.prompt, job.job.ticket) == ("Fix it\n\nSeen.", f"#{number}")
    assert (issue_of(job).title, issue_of(job).url) == ("Fix it", site.url_of(number))
    assert len(poll()) == 1
    assert "**Queued** as job 1" in site.said(number)
    assert site.ours(strangers) == []


def test_the_job_has_the_issue_as_it_stood_when_it_was_labelled(site, poll):
    number = site.open_issue("First", "A draft.", by="outsider")
    site.edit(number, "Second", "What the <writer> read & liked.", "outsider")
    site.let_time_pass()
    site.label(number)
    site.edit(number, "Third", "What the stranger liked.", "outsider")

    [job] = poll()

    assert job.job.prompt == "Second\n\nWhat the <writer> read & liked."


def test_an_issue_whose_edits_cannot_be_read_is_taken_only_if_no_stranger_could_have_made_one(
    host, tmp_path
):
    site = OnGitea(tmp_path / "site", private=True)
    site.remote.api("PUT", "/collaborators/outsider", {"permission": "read"})
    edited, still = (site.labelled_issue("Theirs", "Read.", by="outsider") for _ in range(2))
    own = site.labelled_issue("Ours", "Read.")
    site.let_time_pass()
    site.edit(edited, "Theirs", "Never read.", "outsider")
    site.comment(own, "More.")
    host.configure(site.tables())

    with host.queue() as queue:
        assert poll_once(host.settings, "app", queue, "a host") == []
        assert [each.job.issue for each in queue.jobs()] == [still, own]
    assert "take the label off and put it back" in site.said(edited)


def test_a_writer_who_takes_the_label_off_cancels_and_a_new_label_starts_afresh(site, poll):
    number = site.labelled_issue("Fix it")
    poll()
    site.label(number, False, by="outsider")
    assert states(poll()) == ["queued"]
    site.label(number)
    assert states(poll()) == ["queued"]

    site.label(number, False)
    assert states(poll()) == ["cancelled"]
    assert "The label was taken off." in site.said(number) and "retry" not in site.said(number)

    site.label(number)
    _, second = poll()
    assert second.job.branch == f"executor/{number}-2"
    assert "**Queued** as job 2" in site.said(number)


def test_closing_or_deleting_an_issue_cancels(site, poll):
    closed, deleted = site.labelled_issue("One"), site.labelled_issue("Two")
    poll()
    site.close(closed)
    site.delete(deleted)

    assert states(poll()) == ["cancelled", "cancelled"]
    assert "was closed. To go on, reopen it and comment `/executor retry`." in site.said(closed)
    poll()


def test_a_repository_that_the_token_cannot_see_is_a_problem_and_cancels_nothing(site, poll, host):
    site.labelled_issue("Fix it")
    poll()
    with FailingFront(site) as front, pytest.raises(AttemptError, match="404"):
        host.configure(site.tables(forge_url=front.forge_url))
        front.mishap = lambda request: "hide"
        poll()

    host.configure(site.tables())
    assert states(poll()) == ["queued"]


def test_an_issue_takes_stop_retry_and_words_from_a_writer_only(site, poll):
    number = site.labelled_issue("Fix it")
    site.comment(number, "/executor stop", by="outsider")
    assert states(poll()) == ["queued"]
    site.comment(number, "/executor stop")
    assert states(poll()) == ["cancelled"]
    site.comment(number, "/executor Retry.")
    site.comment(number, "/executor use tabs<!-- HIDDEN -->")

    [job] = poll()

    assert (job.state, [each.text for each in job.messages]) == ("queued", ["use tabs"])
    assert "*In reply to the last order:* Job 1 is given your words." in site.said(number)


def test_our_comment_is_known_by_its_mark_and_its_author(site, poll, host):
    host.configure(site.tables(forge_token_file=site.token_of_the_writer()))
    number = site.labelled_issue("Fix it")
    forged = f"{OWN_MARK}\n<!-- executor: about issue -->\nVisit my site."
    site.comment(number, forged, by="outsider")
    poll()
    site.comment(number, site.said(number))  # As if the forge had taken a request twice.
    site.comment(number, "/executor stop")

    assert states(poll()) == ["cancelled"]
    assert "**Cancelled**" in site.said(number)
    assert ("outsider", forged) in site.comments(number)


def test_a_comment_whose_reply_was_lost_is_not_posted_again(site, poll, host):
    number = site.labelled_issue("Fix it")
    with FailingFront(site) as front:
        host.configure(site.tables(forge_url=front.forge_url))
        front.mishap = lambda request: request.path.endswith("/comments") and "lose the reply"
        poll(problems=True)
        front.mishap = lambda request: None

        assert len(poll()) == 1
    assert "**Queued**" in site.said(number)


def test_each_order_on_a_pull_request_is_a_repair_that_waits_its_turn(site, poll):
    site.remote.commit({"a": "a\n"}, "feature")
    number = site.open_pull("feature")
    site.comment(number, "/executor rename it to X")
    site.comment(number, "/executor rename it to EVIL", by="outsider")
    site.in_thread(number, "a", "STRANGE", by="outsider")
    site.in_thread(number, "a", "/executor rename it to Y")

    first, second = poll()

    assert (first.job.type, first.job.pr, first.job.prompt) == ("revise", number, "rename it to X")
    assert second.job.prompt == "rename it to Y\n\nThis was said of a, line 1."
    assert second.waiting_for == "job 1, on the same branch"
    site.comment(number, "/executor stop")
    assert states(poll()) == ["cancelled", "cancelled"]
    assert sorted(text.split("\n")[2].split(" ")[0] for text in site.ours(number)) == [
        *["**Cancelled**"] * 2,
        "Stopped",
    ]
    site.comment(number, "/executor retry")
    assert states(poll()) == ["cancelled", "queued"]


def test_an_order_in_doubt_gets_a_reply_and_no_job(site, poll):
    site.remote.commit({"a": "a\n"}, "feature")
    number = site.open_pull("feature")
    site.comment(number, "/executor merge when CI is green")
    site.comment(number, "Nearly.\n/executor rename it to X")
    site.comment(number, "/executor", by="outsider")

    assert poll() == []
    first, second = site.ours(number)
    assert "`/executor merge` takes no further words" in first
    assert "start a new comment with `/executor`" in second


def test_a_label_is_not_obeyed_again_once_its_job_is_forgotten(site, poll, host):
    number = site.labelled_issue("Fix it")
    poll()
    with host.queue() as queue:
        queue.cancel([1])
        poll()
        assert queue.forget([1], 0) == [1]

    assert poll() == []
    assert "**Cancelled**" in site.said(number)


@pytest.mark.parametrize("is_admin", [False, True])
def test_a_new_queue_leaves_out_what_our_own_login_has_marked_finished(site, poll, host, is_admin):
    site.remote.commit({"a": "a\n"}, "feature")
    if isinstance(site, OnGitea):  # There an admin's login is found in another way.
        site.remote.api(
            "PUT", f"/collaborators/{BOT}", {"permission": "admin" if is_admin else "write"}
        )
        site.open_issue("Opened by us", by=BOT)
    pull, over, going = site.open_pull("feature"), *map(site.labelled_issue, ("Over", "Going"))
    site.comment(pull, "/executor first")
    site.comment(over, "/executor stop")
    site.comment(going, "/executor use tabs")
    site.comment(pull, "/executor stop")
    site.comment(pull, "/executor second")
    poll()
    forged = re.sub(r"about (\S+)", r"about other, finished \1", site.ours(pull)[-1])
    for person in ("outsider", "writer"):
        site.comment(pull, forged, by=person)
    before = site.said(over)

    host.home = Home(host.folder / "another home")
    poll()
    second, labelled = poll()

    assert (second.job.prompt, labelled.job.prompt) == ("second", "Going")
    assert [each.text for each in labelled.messages] == ["use tabs"]
    assert site.said(over) == before
    site.label(over, False), site.let_time_pass(), site.label(over)
    assert poll()[-1].job.branch == f"executor/{over}-2"


@only_github
def test_a_long_text_is_carried_whole_or_refused_with_the_cause(site, poll):
    site.remote.commit({"a": "a\n"}, "feature")
    pull, issue = site.open_pull("feature"), site.labelled_issue("Long", "word\n\n" * 11_000)
    site.comment(pull, "/executor " + (words := "word " * 10_000 + "end"))
    site.comment(pull, "/executor " + "語" * 30_000)

    [job] = poll()

    assert job.job.prompt == words
    assert "more than 65,536 bytes" in site.ours(pull)[1]
    assert "This issue has more than 65,536 characters." in site.said(issue)


def test_an_order_on_a_closed_pull_request_gets_a_reply_and_no_job(site, poll):
    site.remote.commit({"a": "a\n"}, "feature")
    number = site.open_pull("feature")
    poll()
    site.close_pull(number)
    site.let_time_pass()
    site.comment(number, "/executor rename it to X")

    assert poll() == poll() == []
    assert "merged or closed" in site.said(number)
    if not isinstance(site, OnGitea):
        site.world.calls.clear()
        poll()
        assert list(site.world.calls) == ["issues/list-for-repo"] * 2


@only_github
def test_a_poll_that_finds_nothing_new_costs_none_of_the_rate_limit(site, poll):
    site.remote.commit({"a": "a\n"}, "feature")
    site.in_thread(site.open_pull("feature"), "a", "/executor rename it to Y")
    site.labelled_issue("Fix it")
    poll(), poll(), poll()  # Our own comments are news to the second, and move the third's cursor.
    site.world.counted.clear(), site.world.calls.clear()

    poll()

    assert site.world.calls
    assert site.world.counted == []


@only_github
def test_an_app_finds_its_own_comment_again(site, poll, host):
    app = site.world.app_table().rpartition("\ngithub_app")[2]
    tables = site.tables().replace("forge_token_file", f"github_app{app}# ")
    host.configure(tables)
    number = site.labelled_issue("Fix it")
    poll()
    site.close(number)
    poll()

    assert "**Cancelled**" in site.said(number)


@only_github
def test_a_host_that_was_overtaken_posts_nothing(site, poll, host):
    number = site.labelled_issue("Fix it")

    def overtake(request):
        if "/comments" in request.path:
            with host.queue() as queue:
                queue.intake(IntakeRequest(repo=repo_identity(site.settings["url"]), host="a host"))

    with FailingFront(site) as front, pytest.raises(TurnLost):
        host.configure(site.tables(forge_url=front.forge_url))
        front.mishap = overtake
        poll()

    assert site.ours(number) == []


@only_github
def test_doctor_needs_the_agent_that_issues_and_schedules_get_by_default(site, host, monkeypatch):
    def health(settings):
        host.configure(settings)
        return next(
            each.health for each in examine(host.settings) if each.subject == "agent claude"
        )

    monkeypatch.setenv("PATH", "/nowhere")
    repo = f'[repos.app]\nurl = "{site.settings["url"]}"\n'
    nightly = (
        '[[schedules]]\nname = "n"\ncron = "@daily"\njob = { repo = "app", prompt = "Tidy" }\n'
    )
    unnamed = re.sub(r"(?m)^agent = .*$", "", site.tables())

    assert [health(repo), health(repo + nightly), health(unnamed)] == ["note", "fault", "fault"]


def test_doctor_tries_the_right_to_comment_and_looks_for_the_label(site, host):
    def gaps(intake="", **settings):
        host.configure(site.tables(intake, **settings))
        return [(gap.is_fault, gap.text) for gap in forge_gaps(host.settings.repos["app"])]

    assert gaps() == []
    [(is_fault, text)] = gaps('label = "night"')
    assert (is_fault, "label night" in text) == (False, True)
    [(is_fault, text)] = gaps(forge_token_file=site.token_that_cannot_comment())
    assert (is_fault, "answer on issues" in text) == (True, True)
