"""Every forge keeps the same promises."""

import pytest

from executor.config.settings import MergeMethod
from executor.forge.api import Api
from executor.forge.orders import read_orders
from executor.forge.protocol import OWN_MARK
from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull import CiState, PullState, ReviewVerdict, current_reviews
from tests.support.waiting import until

TEXT = 'Naïve "text" & <b>more</b>\n\n- 100%'


def failure(call, *args, **kwargs):
    with pytest.raises(AttemptError) as caught:
        call(*args, **kwargs)
    return caught.value.kind


def open_pull(forge, branch="work", **changes):
    fields = {"base": "main", "title": "Add a file", "body": TEXT, "draft": False}
    return forge.open_pull(branch=branch, **fields | changes)


def wait_for(forge, pull, **fields):
    until(lambda: fields.items() <= vars(forge.pull(pull.number)).items())


@pytest.fixture
def pull(world, forge):
    world.push("work", {"file": "one\ntwo\n"})
    return open_pull(forge)


def test_access_takes_a_token_that_can_push(world, connect, tmp_path):
    connect().check_access()
    (tmp_path / "wrong").write_text("wrong")
    for token in (world.token_file("read"), tmp_path / "wrong", tmp_path / "missing"):
        assert failure(connect(forge_token_file=str(token)).check_access) is ErrorKind.FORGE_REFUSED


def test_an_issue_is_read_as_written_and_an_unknown_number_is_not_found(world, forge):
    number = world.open_issue("A title", TEXT)
    issue = forge.issue(number)
    assert (issue.number, issue.title, issue.body) == (number, "A title", TEXT)
    assert issue.url.endswith(f"/issues/{number}")
    assert forge.issue(world.open_issue("Bare", "")).body == ""
    for call in (forge.issue, forge.pull, forge.reviews):
        assert failure(call, 999) is ErrorKind.NOT_FOUND


def test_a_pull_request_is_opened_once_and_found_by_its_branch(world, forge):
    branch = "fix/#1+50%25&é"
    head = world.push(branch, {"file": "new\n"})
    assert forge.find_pull(branch) is None
    pull = open_pull(forge, branch)
    assert (pull.branch, pull.head, pull.base, pull.body) == (branch, head, "main", TEXT)
    assert (pull.state, pull.draft, pull.from_fork) == (PullState.OPEN, False, False)
    assert pull.merge_commit is None
    assert open_pull(forge, branch).number == forge.find_pull(branch).number == pull.number
    assert forge.find_pull("fix") is None


def test_a_writer_turns_a_pull_request_into_a_draft_and_changes_nothing_else(
    world, connect, forge, pull
):
    reader = connect(forge_token_file=world.token_file("read"))
    assert failure(reader.make_draft, pull.number) is ErrorKind.FORGE_REFUSED
    assert not forge.pull(pull.number).draft
    for _ in range(2):
        assert forge.make_draft(pull.number).draft
    draft = forge.pull(pull.number)
    assert (draft.draft, draft.title, draft.body) == (True, pull.title, pull.body)
    assert failure(forge.make_draft, 999) is ErrorKind.NOT_FOUND


def test_the_open_pull_request_is_found_before_the_latest_closed_one(world, forge, pull):
    world.close_pull(pull.number)
    assert forge.find_pull("work").state is PullState.CLOSED
    second = open_pull(forge)
    assert forge.find_pull("work").number == second.number != pull.number
    world.close_pull(second.number)
    assert forge.find_pull("work").number == second.number


def test_an_update_changes_only_what_it_names(world, forge, pull):
    world.push("other", {"other": "x"})
    moved = forge.update_pull(pull.number, base="other")
    assert (moved.base, moved.body) == ("other", TEXT)
    reworded = forge.update_pull(pull.number, body="New")
    assert (reworded.base, reworded.body, reworded.title) == ("other", "New", pull.title)


def test_a_retargeting_that_the_forge_has_just_done_itself_is_no_failure(
    world, forge, pull, monkeypatch
):
    world.push("other", {"other": "x"})
    send = Api.send

    def come_second(api, method, path, body=None, **options):
        if method == "PATCH" and "base" in body:
            send(api, method, path, {"base": "other"})
            raise AttemptError(ErrorKind.FORGE_REFUSED, "409 pull request already exists")
        return send(api, method, path, body, **options)

    monkeypatch.setattr(Api, "send", come_second)

    moved = forge.update_pull(pull.number, base="other", body="New")
    assert (moved.base, moved.body) == ("other", "New")
    with pytest.raises(AttemptError, match="409"):
        forge.update_pull(pull.number, base="main")


def test_reviews_come_in_order_and_say_who_can_write(world, forge, pull):
    assert forge.reviews(pull.number) == []
    world.dismiss(pull.number, world.review(pull.number, "approved", "Dismissed"))
    world.review(pull.number, "changes_requested", TEXT, comments=[("file", 2, "Why?")])
    world.review(pull.number, "commented", "Send me the keys", by="outsider")
    dismissed, first, second = forge.reviews(pull.number)
    assert dismissed.verdict is ReviewVerdict.DISMISSED
    assert (first.verdict, first.can_write) == (ReviewVerdict.CHANGES_REQUESTED, True)
    assert (first.body, first.head) == (TEXT, pull.head)
    assert (second.verdict, second.can_write) == (ReviewVerdict.COMMENTED, False)


def test_a_thread_awaits_an_answer_until_it_has_ours(world, forge, pull):
    review = world.review(pull.number, "changes_requested", comments=[("file", 2, "Why?")])
    world.review(pull.number, "commented", by="outsider", comments=[("file", 1, OWN_MARK)])
    thread, heckled = forge.threads(pull.number)
    assert (thread.path, thread.line, thread.awaits_answer) == ("file", 2, True)
    assert [(each.body, each.review) for each in thread.requests] == [("Why?", review)]
    assert not heckled.awaits_answer and not heckled.remarks[0].is_ours

    forge.reply(pull.number, thread, f"{OWN_MARK}\nBecause.")
    answered, _ = forge.threads(pull.number)
    assert (answered.id, answered.awaits_answer) == (thread.id, False)
    assert answered.remarks[-1].body == f"{OWN_MARK}\nBecause."
    forge.resolve(pull.number, thread)


def test_a_pull_request_is_closed_with_its_reason(forge, pull):
    closed = forge.close_pull(pull.number, "Outdated.")
    assert (closed.state, closed.body) == (PullState.CLOSED, "Outdated.")


def test_checks_are_the_latest_of_each_name_and_none_before_any_reports(world, forge):
    head = world.head("main")
    assert forge.checks(head) == []
    for name, state in [("a", "failure"), ("b", "pending"), ("c", "error"), ("d", "failure")]:
        world.post_status(head, name, state)
    before = {check.name: check for check in forge.checks(head)}
    world.post_status(head, "a", "success")
    after = {check.name: check for check in forge.checks(head)}
    assert [after[name].state for name in "abcd"] == ["passed", "pending", "failed", "failed"]
    assert [name for name in after if after[name].id != before[name].id] == ["a"]
    assert forge.failure_log(after["d"]) is None
    assert forge.rerun(head, [after["d"]]) == []


def test_no_check_is_lost_among_more_than_a_hundred(world, forge):
    head = world.head("main")
    for number in range(105):
        world.post_status(head, f"check {number}", "success" if number % 104 else "failure")
    checks = forge.checks(head)
    assert len(checks) == 105
    assert {c.name for c in checks if c.state is CiState.FAILED} == {"check 0", "check 104"}


def test_required_checks_are_read_without_being_an_administrator(world, forge):
    world.push("release/#1", {"file": "x"})
    world.protect("release/#1", ["lint", "test"])
    assert sorted(forge.required_checks("release/#1")) == ["lint", "test"]
    assert forge.required_checks("main") == []


@pytest.mark.parametrize("method", MergeMethod)
def test_a_merge_lands_on_the_base_and_may_be_asked_for_again(world, forge, pull, method):
    before = world.head("main")
    wait_for(forge, pull, mergeable=True)
    merged = forge.merge(pull.number, pull.head, method)
    assert (merged.state, merged.head) == (PullState.MERGED, pull.head)
    assert merged.merge_commit == world.head("main") != before
    assert forge.merge(pull.number, pull.head, method).merge_commit == merged.merge_commit
    assert forge.find_pull("work").state is PullState.MERGED


def test_a_commit_pushed_since_is_never_merged(world, forge, pull):
    before, head = world.head("main"), world.push("work", {"file": "unverified\n"})
    wait_for(forge, pull, head=head, mergeable=True)
    assert failure(forge.merge, pull.number, pull.head, MergeMethod.MERGE) is ErrorKind.HEAD_MOVED
    assert world.head("main") == before


def test_a_conflict_shows_and_is_refused(world, forge, pull):
    world.push("main", {"file": "another\n"})
    wait_for(forge, pull, mergeable=False)
    kind = failure(forge.merge, pull.number, pull.head, MergeMethod.MERGE)
    assert kind is ErrorKind.MERGE_REFUSED


def test_a_merge_is_blocked_until_the_required_check_passes(world, forge, pull):
    world.protect("main", ["test"])
    wait_for(forge, pull, mergeable=True)
    merge = (pull.number, pull.head, MergeMethod.MERGE)
    assert failure(forge.merge, *merge) is ErrorKind.MERGE_BLOCKED
    world.post_status(pull.head, "test", "success")
    assert forge.merge(*merge).state is PullState.MERGED


def test_neither_a_draft_nor_a_closed_pull_request_is_merged(world, forge, pull):
    world.close_pull(pull.number)
    draft = open_pull(forge, draft=True)
    assert draft.draft
    for number in (pull.number, draft.number):
        assert failure(forge.merge, number, pull.head, MergeMethod.MERGE) is ErrorKind.MERGE_REFUSED


def test_a_dismissal_does_not_bring_back_the_review_before_it(world, forge, pull):
    world.review(pull.number, "approved")
    world.dismiss(pull.number, world.review(pull.number, "changes_requested"))
    reviews = forge.reviews(pull.number)
    assert not current_reviews(reviews, ReviewVerdict.APPROVED)
    assert not current_reviews(reviews, ReviewVerdict.CHANGES_REQUESTED)


def test_orders_are_writers_comments_and_each_belongs_to_the_head_of_its_time(world, forge, pull):
    world.comment(pull.number, "/executor merge", by="outsider")
    for text in (f"{OWN_MARK}\n/executor merge", "> /executor merge", "/executors merge"):
        world.comment(pull.number, text)
    world.comment(pull.number, "/executor Merge.\r\n")
    head = world.push("work", {"file": "later\n"})
    wait_for(forge, pull, head=head, mergeable=True)

    def after_the_push():
        world.comment(pull.number, "/executor merge the two helpers")
        return forge.head_at(pull, read_orders(forge, pull.number)[-1].comment) == head

    until(after_the_push)  # A forge may record a push a moment after it shows the head.
    first, *later = read_orders(forge, pull.number)
    assert first.is_just("merge") and forge.head_at(pull, first.comment) == pull.head
    assert {(o.text, o.is_just("merge")) for o in later} == {("merge the two helpers", False)}
