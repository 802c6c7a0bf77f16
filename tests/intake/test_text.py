"""What is taken from a tracker's text, and what is kept out of ours."""

import pytest

from executor.config.settings import RepoSettings, Settings
from executor.forge.visible_text import visible
from executor.intake.wording import Wording
from executor.model.errors import ErrorKind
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


def test_a_long_text_is_cut_where_that_lays_nothing_open():
    text = f"Seen.\n\nAlso <!-- EVIL {'x ' * 2**20}-->"
    assert visible(text) == "Seen.\n\n[The rest is too long, and is left out.]"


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
