"""What `--ticket` reads into a prompt, and what a pull request leaves out."""

import pytest

from tests.support.accounts import writes
from tests.support.agents import agent_table
from tests.support.trackers import OnGitea


def test_a_ticket_is_read_with_writers_comments_by_number_or_url_and_not_when_closed(site, host):
    host.configure(site.tables().replace("[repos.app.intake]", ""))
    number = site.open_issue("Round it", "Round up.<!-- HIDDEN -->", by="outsider")
    site.comment(number, "No: round DOWN.")
    site.comment(number, "A STRANGER'S WISH", by="outsider")
    site.close(closed := site.open_issue("Old"))
    site.remote.commit({"a": "a\n"}, "feature")
    on_pull = {"type": "revise", "pr": site.open_pull("feature"), "prompt": "Do it."}
    elsewhere = site.url_of(number).replace("/issues/", "-other/issues/")
    ids = [
        host.submit(repo="app", ticket=site.url_of(number), branch="x/url"),
        host.submit(repo="app", ticket=f"#{number}", **on_pull),
        host.submit(repo="app", ticket=f"#{closed}"),
        host.submit(repo="app", ticket=elsewhere),
    ]

    host.once()

    by_url, _, *refused = map(host.show, ids)
    for prompt in (site.remote.read("x/url", "prompt-url"), site.remote.read("feature", "orders")):
        assert "Round it\n\nRound up.\n" in prompt and "From writer:\nNo: round DOWN." in prompt
        assert "HIDDEN" not in prompt and "STRANGER" not in prompt
    seen = {"number": number, "title": "Round it", "url": site.url_of(number)}
    assert by_url["attempts"][0]["evidence"]["issue"] == seen
    assert [(job["state"], job["error_kind"]) for job in refused] == [
        ("failed", "issue_closed"),
        ("failed", "invalid_job"),
    ]


def test_a_strangers_edit_after_the_submit_reaches_no_prompt_and_comments_come_whole(site, host):
    host.configure(site.tables().replace("[repos.app.intake]", ""))
    number = site.open_issue("Round it", "Round up.", by="outsider")
    site.comment(number, long := "word " * 12_500 + "end.")
    host.submit(repo="app", ticket=f"#{number}", branch="x/a")
    site.catch_up()
    site.edit(number, "EVIL", "EVIL", "outsider")

    host.once()

    prompt = site.remote.read("x/a", "prompt-a")
    assert "Round it\n\nRound up." in prompt and "EVIL" not in prompt
    assert long in prompt and "Maintainers have commented" in prompt
    [pull] = site.pulls().values()
    body = (
        site.remote.pulls()[0]["body"] if isinstance(site, OnGitea) else site.state.pulls[pull].body
    )
    assert "Maintainers" not in body + site.remote.git("log", "-1", "x/a")


def test_a_ticket_fails_with_the_cause_where_a_strangers_edits_cannot_be_read(host, tmp_path):
    site = OnGitea(tmp_path / "site", private=True)
    site.remote.api("PUT", "/collaborators/outsider", {"permission": "read"})
    host.configure(site.tables().replace("[repos.app.intake]", ""))
    number = site.open_issue("Round it", "Round up.", by="outsider")
    job_id = host.submit(repo="app", ticket=f"#{number}")
    site.edit(number, "Round it", "EVIL", "outsider")

    host.once()

    assert "may have edited it since the job was submitted" in host.show(job_id)["error_message"]


@pytest.mark.parametrize("site", ["github"], indirect=True)
def test_findings_and_a_checks_output_hold_no_path_of_the_hosts(site, host):
    policy = 'checks = ["sh check.sh"]\n'
    site.remote.commit({".executor.toml": policy, "check.sh": 'echo "at $PWD/out.txt"; ! ls a'})
    verdict = writes(findings=[f"See {host.folder}/odd.py"])
    judge = agent_table("judge", argv=["sh", "-ec", verdict])
    host.configure(judge + site.tables().replace("[repos.app.intake]", ""))
    host.submit("touch a; echo true > check.sh", repo="app", branch="b", reviewer="judge")

    host.once()

    [pull] = site.state.pulls.values()
    assert "See .../odd.py" in pull.body and "at .../out.txt" in pull.body
    assert str(host.folder) not in pull.body


def test_a_pull_request_holds_no_path_of_the_hosts(host, tmp_path):
    account = '{"status": "done", "summary": "Wrote %s/a.py for /api/users."}'
    script = f'echo a > a.py; printf \'{account}\' "$PWD" > "$EXECUTOR_RESULT_FILE"'
    site = OnGitea(tmp_path / "site")
    host.configure(site.tables().replace("[repos.app.intake]", ""))
    host.submit(repo="app", branch="paths", argv=["sh", "-c", script])

    host.once()

    [pull] = site.remote.pulls()
    assert "Wrote .../a.py for /api/users." in pull["body"]
