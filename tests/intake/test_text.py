"""What is taken from a tracker's text, and what is kept out of ours."""

import pytest

from executor.config.settings import RepoSettings, Settings
from executor.forge.tracker import Note, Ticket
from executor.forge.visible_text import visible
from executor.intake.reading import _read
from executor.intake.wording import Wording
from executor.model.errors import AttemptError, ErrorKind
from executor.model.intake import Progress, Taken, Verb
from executor.model.job import JobState

TAGGED = "".join(chr(0xE0000 + ord(char)) for char in "EVIL")


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("a <!-- EVIL --> b", "a  b"),
        ("a\r\n\r\n<!--\r\n\r\nEVIL\r\n\r\n-->\r\nb", "a\n\n\nb"),
        ("a\n\n<!-- never closed\n\n```\nEVIL\n```", "a"),
        ("<div>\n`<!-- EVIL -->`\n</div>", "<div>\n``\n</div>"),
        ("`a\n\nb <!-- EVIL --> c`", "`a\n\nb  c`"),
        ("\\`a <!-- EVIL --> b`", "\\`a  b`"),
        ("\u200b```\n<!-- EVIL -->\n", "```"),
        (f"a{TAGGED}\u200b\u202e\ufe01\x00\u3164&#xE0045;b &amp;", "ab &amp;"),
        ("a\n\n[//]: # (EVIL)\n[x]: /EVIL", "a"),
        ("[a][x]\n\n[x]: http://b 'EVIL'", "[a][x]\n\n[X]: http://b"),
        ('![EVIL](u "EVIL") [a](u "EVIL")', "![](u) [a](u)"),
        ('<img alt="EVIL > EVIL" src="u"> <?EVIL?> b', '<img src="u">  b'),
        ("```py EVIL\nx\n```", "```py\nx\n```"),
    ],
)
def test_what_a_page_hides_is_removed(written, seen):
    assert visible(written) == seen


@pytest.mark.parametrize(
    "text",
    [
        "Use `<!-- x -->` here, if a < b and List<String>.",
        "```html\n<!-- x -->\n<a title='y'>\n```",
        "Title\n=====\n\n- [ ] one\n  - two\n\n> quoted\n\n---\n\n    <!-- code -->",
        "| a | b |\n| - | - |\n| 1 | 2 |",
        "Ünïcödé 日本語\tand an unclosed <!-- arrow",
    ],
)
def test_what_a_page_shows_is_kept(text):
    assert visible(text) == text


def test_a_long_text_is_refused_and_not_cut():
    with pytest.raises(AttemptError, match="more than 65,536 characters"):
        visible(f"Seen.\n\nAlso <!-- EVIL {'x ' * 2**20}-->")


@pytest.mark.parametrize("kind", [ErrorKind.WORKER_FAILED, ErrorKind.NEEDS_PERSON])
def test_a_comment_holds_no_log_path_or_secret(tmp_path, kind):
    (token := tmp_path / "token").write_text("s3cret-0f-the-h0st-1234")
    repo = RepoSettings(url="https://github.com/a/b", forge_token_file=str(token))
    settings = Settings(home=tmp_path / "a home", repos={"app": repo})
    job = Progress(
        id=1,
        state=JobState.FAILED,
        error_kind=kind,
        error_message="https://github.com/a/b/pull/2: Job 2 (ci_fix) failed: A-LINE-OF-THE-LOG",
        summary=f"{settings.home}/trees/1/a.py, /usr/lib/b.so, /api/users: {token.read_text()}",
    )

    [reply] = Wording(settings, "app").replies([Taken(id="label-1", verb=Verb.LABEL, job=job)])

    assert "> .../a.py, .../b.so, /api/users: \\[redacted\\]" in reply.text
    assert "LOG" not in reply.text
    assert ("Job 2 (ci_fix) failed." in reply.text) == (kind is ErrorKind.NEEDS_PERSON)


def test_a_closed_pull_request_is_not_said_to_take_the_order_again(tmp_path):
    wording = Wording(Settings(home=tmp_path, repos={"app": RepoSettings(url="app.git")}), "app")
    job = Progress(id=2, state=JobState.FAILED, error_kind=ErrorKind.PULL_CLOSED)

    [reply] = wording.replies([Taken(id="comment-1", verb=Verb.CHANGE, job=job)])

    assert "A closed pull request takes no orders. A writer can reopen it" in reply.text


@pytest.mark.parametrize(
    ("body", "place", "meaning"),
    [
        ("/Executor rename it", "pull", "change: rename it"),
        ("/executor: rename it", "pull", "change: rename it"),
        ("/executor merge the two helpers", "pull", "change: merge the two helpers"),
        ("/executor merge this with that", "pull", "change: merge this with that"),
        ("/executor stop using globals", "pull", "change: stop using globals"),
        ("/executor retry when it times out", "pull", "change: retry when it times out"),
        ("/executor retry.py is wrong", "pull", "change: retry.py is wrong"),
        ("/executor stop-words must go", "pull", "change: stop-words must go"),
        ("/executor merge please", "pull", "merge"),
        ("/executor Please merge this PR now, thanks!", "pull", "merge"),
        ("/executor retry it.", "pull", "retry"),
        ("/executor cancel", "issue", "stop"),
        ("/executor stop, wrong issue", "issue", "stop"),
        ("/executor stop - wrong issue", "issue", "stop"),
        ("/executor stop\r\n\r\nI will do it by hand.", "question", "stop"),
        ("/executor merge\n\nBut rename it first.", "pull", "refused"),
        ("/executor merge once CI is green", "pull", "refused"),
        ("/executor merge?", "pull", "refused"),
        ("/executor retry, with tabs", "pull", "refused"),
        ("/executor retry, with tabs", "issue", "change: retry, with tabs"),
        ("/executor", "question", "refused"),
        ("/executor help", "pull", "refused"),
        ("`/executor retry`", "issue", "refused"),
        ("> Failed.\n\n/executor use tabs", "issue", "refused"),
        ("> Which?\n\n/executor stop", "question", "refused"),
        ("> Which?\n\nTabs.", "question", "answer: > Which?\n\nTabs."),
        ("> /executor merge\n\nNot yet.", "pull", None),
        ("Try:\n```\n/executor merge\n```", "pull", None),
        ("You can say `/executor merge` here.", "pull", None),
        ("/executor/main.py is wrong", "pull", None),
    ],
)
def test_a_comment_means_what_its_writer_meant_or_is_refused(body, place, meaning):
    facts = {"url": "", "title": "T", "body": "", "author": "w", "labels": [], "updated_at": 0}
    ticket = Ticket(number=1, is_open=True, is_pull=place == "pull", **facts)
    note = Note(id="comment-1", author="w", body=body, created_at=0, updated_at=0)

    order = _read(note, ticket, 1 if place == "question" else None)

    if order and order.verb in (Verb.CHANGE, Verb.ANSWER):
        assert ("refused" if order.refusal else f"{order.verb}: {order.text}") == meaning
    else:
        assert (order and order.verb) == meaning
