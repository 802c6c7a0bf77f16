"""A pull request follows its repository's habits, and its task reads as text."""

import html
import random
import re

import pytest

from executor.model.markdown import prose
from executor.model.titles import in_convention
from tests.support.gitea import BOT, WRITER
from tests.support.github import GitHubWorld

JOB = {"type": "implement", "repo": "app", "checks": ["true"], "branch": "work"}
CONVENTIONAL = ["feat: add a", "fix(cli): mend b", "chore: bump c", "Initial commit"]
AREAS = ["net: Add a", "os: Mend b", "net: Drop c"]
TEMPLATE = "---\nname: x\n---\n## Summary\n\nFixes #1\n\n## Checklist\n\n- [ ] Tested\n"


@pytest.mark.parametrize(
    ("subject", "paths", "history", "own", "title"),
    [
        ("Fix the rounding.", ["a.py"], CONVENTIONAL, [], "fix: fix the rounding"),
        ("AB-1: Add CSV export", ["a.py"], CONVENTIONAL, [], "feat: add CSV export (AB-1)"),
        ("API notes", ["docs/a.rst"], CONVENTIONAL, [], "docs: API notes"),
        ("Tidy up", ["a.py"], CONVENTIONAL, ["perf(db): cache"], "perf(db): tidy up"),
        ("fix(x)!: drop it", ["a.py"], CONVENTIONAL, [], "fix(x)!: drop it"),
        ("Retry", ["net/a.go"], AREAS, [], "net: Retry"),
        ("AB-1: Retry", ["a"], ["[AB-2] A", "[AB-3] B", "[CD-4] C"], [], "[AB-1] Retry"),
        ("Fix it", ["a"], ["fix: a", "Add b", "Mend c", "Drop d"], [], "Fix it"),
    ],
)
def test_a_title_takes_the_form_that_most_of_the_history_has(subject, paths, history, own, title):
    assert in_convention(subject, paths, history, lambda: history, own) == title


def test_a_pull_request_has_the_repositorys_title_template_labels_and_reviewers(host, gitea):
    for message in CONVENTIONAL[:3]:
        gitea.commit({".github/PULL_REQUEST_TEMPLATE.md": TEMPLATE}, message=message)
    gitea.api("POST", "/labels", {"name": "robot", "color": "#000000"})
    gitea.token_file.write_text(gitea.server.new_token(BOT, "write:repository", "write:issue"))
    people = {"reviewers": ["nobody", WRITER], "author": "Robot <robot@example.invalid>"}
    host.configure(gitea.table(labels=["robot"], sign_off=True, **people))
    script = "echo Mine > .github/PULL_REQUEST_TEMPLATE.md; git commit -qam One; touch a.py"

    job = host.finish(script, prompt="Add an export\n\n- Keep `to_csv()`\n- Ask @writer", **JOB)

    assert job["state"] == "succeeded", job["error_message"]
    pull = gitea.pull(1)
    assert pull["title"] == gitea.git("log", "-1", "--format=%s", "work") == "feat: add an export"
    assert pull["body"].startswith("## Summary\n\nAdd an export\n")
    assert "- [ ] Tested" in pull["body"] and "Fixes #1" not in pull["body"]
    page = gitea.server.render(pull["body"])
    assert re.search(r"<li>Keep <code[^>]*>to_csv\(\)</code>", page)
    assert "<pre" not in page and "/writer" not in page
    assert [label["name"] for label in pull["labels"]] == ["robot"]
    assert [user["login"] for user in pull["requested_reviewers"]] == [WRITER]
    assert "nobody was not asked" in host.log(job["id"])
    signed = gitea.git("log", "--format=%(trailers:key=Signed-off-by,valueonly)", "main..work")
    assert signed.split("\n\n") == [people["author"]] * 2


def test_on_github_labels_and_teams_are_given_only_to_a_new_pull_request(host, tmp_path):
    with GitHubWorld(tmp_path / "github") as github:
        host.configure(github.table(labels=["robot"], reviewers=["nobody", "writer", "acme/core"]))
        host.finish("touch a", **JOB)
        assert host.finish("touch b", **JOB | {"type": "resume"})["state"] == "succeeded"
        pull = github.repository.pulls[1]
    assert (pull.labels, pull.requested) == (["robot"], ["writer", "core"])


def test_no_mix_of_markup_in_a_task_becomes_more_than_text_lists_and_code(gitea):
    pieces = ["<img src=x>", "[a](b)", "![a](b)", "`", "``", "\n```\n", "\n~~~\n", "\\", "*", "_"]
    pieces += [
        "\n",
        "\n\n",
        "\r",
        " ",
        "    ",
        "- ",
        "1. ",
        "# ",
        "> ",
        "|",
        "---",
        "===",
        "$",
        "a",
    ]
    pieces += ["@writer", "<!--", "&lt;", "(", "[ ] ", ":"]
    dice = random.Random(1)
    texts = ["".join(dice.choices(pieces, k=25)) for _ in range(400)]
    page = gitea.server.render("\n\nThe end.\n\n".join(map(prose, texts)))

    assert set(re.findall(r"<(\w+)", page)) <= {
        "p",
        "br",
        "ul",
        "ol",
        "li",
        "code",
        "pre",
        "div",
        "span",
    }
    assert page.count("The end.</p>") == len(texts) - 1
    assert html.unescape(page).count("<img src=x>") == "".join(texts).count("<img src=x>")
