"""What `--ticket` reads into a prompt, and what a pull request leaves out."""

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


def test_a_pull_request_holds_no_path_of_the_hosts(host, tmp_path):
    account = '{"status": "done", "summary": "Wrote %s/a.py for /api/users."}'
    script = f'echo a > a.py; printf \'{account}\' "$PWD" > "$EXECUTOR_RESULT_FILE"'
    site = OnGitea(tmp_path / "site")
    host.configure(site.tables().replace("[repos.app.intake]", ""))
    host.submit(repo="app", branch="paths", argv=["sh", "-c", script])

    host.once()

    [pull] = site.remote.pulls()
    assert "Wrote .../a.py for /api/users." in pull["body"]
