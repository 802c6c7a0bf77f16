"""A job's page in a real browser, with real agents and a real forge."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.dashboard.conftest import LOOKS, assert_fits, press, screenshot, sign_in, wear
from tests.support.acp_jobs import TinyJobs
from tests.support.claude_jobs import ClaudeJobs
from tests.support.codex_jobs import CodexJobs
from tests.support.model_steps import Say, Shell, Write

HTML = '</pre><img src=x onerror="document.title=1"><script>document.title=1</script>'
SVG = '<svg xmlns="http://www.w3.org/2000/svg" onload="fetch(`/ran`)"/>'
PRICES = """\
def total(prices):
    return round(sum(prices), 2)


def average(prices):
    return total(prices) / len(prices)
"""
WAIT = "until test -e go-on; do sleep 0.05; done; rm go-on"


@pytest.fixture
def visit(page, server):
    """Opens a job's page, signed in as an operator."""
    page.goto("/sign-in")
    sign_in(page, server.token("submit", "operator"))
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    return lambda job_id, more="": page.goto(f"/jobs/{job_id}{more}")


def in_every_look(page, name):
    """The page fits each screen, and nothing that a job wrote has become an element."""
    for look in reversed(LOOKS):
        wear(page, look)
        assert_fits(page)
        screenshot(page, f"{name}-{look}")
    expect(page.locator("main img, main script")).to_have_count(0)


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.press("Enter")


def test_a_claude_job_is_told_as_it_runs_with_its_cost_and_refusals(
    page, visit, host, model, make_remote
):
    claude = ClaudeJobs(host, model, make_remote({"prices.py": PRICES}))
    host.config.write_text(f"heartbeat = 0.2\n{host.config.read_text()}")
    job = claude.submit(
        Shell("cat prices.py"),
        Shell("git push origin HEAD"),
        Shell(WAIT),
        Shell("sed -i 's/, 2)/ + 1e-9, 2)/' prices.py; ls missing"),
        Write("NOTES.md", f"Totals round half up.\n{HTML}\n"),
        Say(f"Totals now round half up.\n\n- I did not touch `average`.\n- {HTML}"),
        prompt=f"Round totals half up\n\n2.675 comes out as 2.67. {HTML}",
        checks=[{"name": "tests", "run": "seq 30000"}],
    )
    visit(job.id)
    expect(page.locator("#standing")).to_contain_text("waits for a supervisor")
    host.start()

    calls = page.locator(".steps .call")
    expect(calls.nth(2)).to_contain_text("running")
    expect(page.locator("#facts")).to_contain_text(re.compile(r"\$0\.0\d+ so far"))
    [row] = json.loads(host.ctl("top", "--json").stdout)["running"]
    assert 0 < row["cost_usd"] <= host.show(job.id)["cost_usd"]
    expect(calls.nth(1).locator("em")).to_have_text("refused")
    expect(calls.nth(1).get_by_text("Do not push.")).to_be_visible()
    read = calls.first.get_by_text("def average")
    expect(read).to_be_hidden()
    calls.first.locator("summary").press("Enter")
    expect(read).to_be_visible()
    in_every_look(page, "story-running")
    page.get_by_label("Tell the agent something").fill(f"Keep it small. {HTML}")
    press(page, "Send")
    expect(page.locator("#messages")).to_contain_text("operator said")
    calls.first.locator("summary").press("Enter")
    (job.worktree() / "go-on").touch()

    expect(page.locator("#heading .state")).to_have_text("succeeded")
    expect(page.locator(".steps .said").last).to_contain_text("I did not touch")
    expect(calls.locator("em")).to_have_text(["refused", "failed"])
    expect(read).to_be_visible()
    expect(calls.first.locator("summary")).to_be_focused()
    expect(page.locator("#summary")).to_contain_text("Its own words")
    expect(page.locator("#summary blockquote")).to_contain_text(HTML)
    expect(page.locator("#messages")).to_contain_text("delivered in attempt 1")
    expect(page.locator("#diff .add mark")).to_have_text(" + 1e-9")
    expect(page.locator("#evidence")).to_contain_text("1 turn, 5 tool calls")
    expect(page.locator("main")).not_to_contain_text('"type"')
    in_every_look(page, "story-done")
    watched = host.ctl("watch", job.id).stdout
    for command in ("cat prices.py", "git push origin HEAD"):
        assert f"> Bash: {command}" in watched
        expect(calls.locator("summary", has_text=command)).to_have_count(1)
    assert "refused: " in watched
    page.reload()  # The check's long output has not pushed the agent's steps off the page.
    expect(calls).to_have_count(5)
    follow(page, "Later")
    expect(page.locator(".steps")).to_contain_text("check: seq 30000")
    follow(page, "Raw log")
    follow(page, "Start")
    expect(page.locator("#log")).to_contain_text('"type":"assistant"')


def test_a_codex_job_is_told_and_its_question_is_answered(page, visit, host, model, remote):
    ask = '{"status": "blocked", "question": "Half up,\\nor half even? <b>"}'
    job = CodexJobs(host, model, remote).submit(
        Shell("git push origin HEAD"),
        Shell(f"echo '<b>one</b>'; printf %s '{ask}' > \"$EXECUTOR_RESULT_FILE\""),
        Say("I need a decision."),
        Shell("echo up > rounding"),
        Say("It rounds half up."),
    )
    host.start()
    visit(job.id)

    expect(page.locator("#standing blockquote")).to_have_text("Half up, or half even? <b>")
    expect(page.locator(".steps .said")).to_have_text("I need a decision.")
    expect(page.locator(".steps .is-refused")).to_contain_text("Do not push.")
    page.locator(".steps .is-result summary").press("Space")
    expect(page.locator(".steps .is-result pre").last).to_have_text("<b>one</b>")
    in_every_look(page, "story-question")
    page.get_by_label("Your answer").fill("Half up.")
    press(page, "Answer")

    expect(page.locator("#heading .state")).to_have_text("succeeded")
    expect(page.locator("#messages blockquote")).to_have_text([re.compile("even"), "Half up."])
    expect(page.locator(".steps .said")).to_have_text("It rounds half up.")
    expect(page.locator("#diff .add")).to_have_text("+up")


def test_an_acp_job_is_told(page, visit, host, remote):
    tiny = TinyJobs(host, remote)
    tiny.add("tiny")
    job = tiny.submit("tiny", "touch made; echo it is made")
    host.once()
    visit(job.id)
    page.locator(".steps .call summary", has_text="Run it").press("Enter")
    expect(page.locator(".steps .is-result").get_by_text("It gave no output.")).to_be_visible()
    expect(page.locator(".steps .said").last).to_contain_text("it is made")
    expect(page.locator("#diff summary")).to_contain_text("made")
    expect(page.locator("main")).not_to_contain_text("acp.")


def test_each_attempt_has_its_own_diff_and_a_check_opens_at_its_failure(
    page, visit, host, make_remote, tmp_path
):
    remote = make_remote({"query.sql": "-- a comment\nSELECT 1;\n"})
    worker = f"""test -e '{tmp_path}/again' && n=second || n=first; touch '{tmp_path}/again'
        echo "SELECT '$n';" > query.sql"""
    passing = "seq -f 'ok %g - it adds up'"
    tests = f"{passing} 900; echo 'not ok 901 - {HTML}'; {passing} 902 1800; exit 1"
    checks = [
        {"name": "lint", "run": "true"},
        {"name": "tests", "run": tests},
        {"name": "quiet", "run": "seq 500; echo the end; false"},
    ]
    job = host.finish(worker, type="implement", repo=remote.url, checks=checks, max_attempts=2)
    visit(job["id"])

    expect(page.locator("#diff .add")).to_have_text("+SELECT 'second';")
    follow(page, "See the failure")
    failure = page.locator("#checks mark")
    expect(failure).to_have_text(f"not ok 901 - {HTML}")
    expect(failure).to_be_in_viewport()
    expect(page.locator("#checks .failure").last).to_have_text(
        re.compile(r"^490\s.*the end$", re.S)
    )
    in_every_look(page, "story-failed")

    follow(page, "Attempt 1")
    expect(page.locator("#diff")).to_contain_text("as attempt 1 left them, unpublished")
    expect(page.locator("#diff .add")).to_have_text("+SELECT 'first';")
    expect(page.locator("#diff .del")).to_have_text(["--- a comment", "-SELECT 1;"])
    follow(page, "Open the log here")
    expect(page.locator("#marked")).to_have_text(f"not ok 901 - {HTML}")
    expect(page.locator("#marked")).to_be_in_viewport()
    in_every_look(page, "story-log")
    follow(page, "Changes")
    expect(page.locator(".add")).to_have_text("+SELECT 'first';")
    in_every_look(page, "story-diff")


def test_a_running_log_holds_still_reads_both_ways_and_says_when_it_is_stale(
    page, visit, host, server, tmp_path
):
    def wait(name):
        return f"until test -e '{tmp_path}/{name}'; do sleep 0.05; done"

    parts = ["seq 30000; printf 'half a '", "echo line; seq 30001 36000", "echo more", "echo last"]
    job_id = host.submit("; ".join(f"{part}; {wait(n)}" for n, part in enumerate(parts)))
    host.start()
    host.await_output(job_id, "half a")
    visit(job_id, "/attempts/1/log")
    log = page.locator("#log")
    at_end = "(log) => log.scrollHeight - log.scrollTop - log.clientHeight < 8"
    place = "(log) => [log.scrollTop, log.textContent.slice(0, 20)]"
    assert log.evaluate(at_end)

    log.evaluate("(log) => log.scrollTo(0, 500)")
    before = log.evaluate(place)
    (tmp_path / "0").touch()
    expect(log).to_contain_text("36000")
    assert log.evaluate(place) == before
    numbers = log.text_content().replace("half a line\n", "", 1).split()
    assert numbers == [str(number) for number in range(int(numbers[0]), 36001)]
    log.evaluate("(log) => log.scrollTo(0, log.scrollHeight)")
    (tmp_path / "1").touch()
    expect(log).to_contain_text("more")
    assert log.evaluate(at_end)

    follow(page, "Start")
    expect(log).to_have_text(re.compile(r"^1\s2\s.*\s2000\s$", re.S))
    follow(page, "Later")
    expect(log).to_have_text(re.compile(r"^2001\s"))
    follow(page, "Earlier")
    expect(log).to_have_text(re.compile(r"^1\s"))

    visit(job_id)
    output = page.locator(f"#{page.locator('.steps li').last.get_attribute('id')} pre")
    assert output.evaluate(at_end)
    output.evaluate("(log) => log.scrollTo(0, 100)")
    output.select_text()
    before = output.evaluate(place)
    (tmp_path / "2").touch()
    host.await_output(job_id, "last")
    expect(page.locator("#pulse")).to_have_text("Paused")
    assert page.evaluate("getSelection().toString()").endswith("more")
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator(".steps")).to_contain_text("last")
    assert output.evaluate(place) == before
    server.stop()
    expect(page.locator("#pulse")).to_have_text("Not updating")
    server.start()
    host.ctl("cancel", job_id)
    expect(page.locator("#heading .state")).to_have_text("cancelled")
    host.ctl("retry", job_id)  # A job that has ended is live too.
    expect(page.locator("#attempt h2")).to_have_text("Attempt 2 of 2")
    expect(page.locator("#steps-2")).to_contain_text("last")


def test_a_result_is_shown_as_it_is_and_an_expired_log_says_so(page, visit, host, remote):
    verdict = '{"verdict": "reject", "summary": "Too vague.\\nSay\\u2009how."}'
    review = {"type": "spec_review", "repo": remote.url, "prompt": "Make it better"}
    rejected = host.submit(f"printf %s '{verdict}' > \"$EXECUTOR_RESULT_FILE\"", **review)
    idle = host.submit("echo idle", type="implement", repo=remote.url, allow_no_change=True)
    setup = r"printf 'one\ntwo\342\200\211thin'; false"
    remote.commit({".executor.toml": f"setup = ['''{setup}''']\n"}, "broken")
    broken = host.submit("true", type="implement", repo=remote.url, base="broken", max_attempts=1)
    host.once()

    visit(rejected)
    expect(page.locator("#heading .state")).to_have_text("rejected")
    assert page.locator("#standing blockquote").inner_text() == "Too vague.\nSay\u2009how."
    in_every_look(page, "story-rejected")
    visit(broken)
    assert "one\ntwo\u2009thin" in page.locator("#standing .cause").inner_text()
    visit(idle)
    expect(page.locator("#heading .state")).to_have_text("no change")
    expect(page.locator("#standing")).to_contain_text("nothing to publish")
    host.configure(keep_logs="1ms")
    host.ctl("gc")
    expect(page.locator("#activity")).to_contain_text("This log has expired.")
    in_every_look(page, "story-expired")


def test_a_fleets_artifacts_are_downloaded_and_never_run_and_refused_hosts_are_named(
    page, visit, server, host, make_host, remote
):
    worker = make_host()
    reach = {"queue": server.url, "token": server.token("host"), "name": "far"}
    worker.configure(sandbox="all", network="none", **reach)
    script = """cd "$EXECUTOR_ARTIFACTS"; printf %s "$HTML" > '<b>report.html'
        printf %s "$SVG" > plot.svg; curl -sS http://cdn.example.invalid/ || true"""
    job_id = host.submit(script, env={"HTML": HTML, "SVG": SVG})
    worker.once()
    visit(job_id)

    expect(page.locator("#refused li")).to_have_text(["cdn.example.invalid:80"])
    expect(page.locator("#refused")).to_contain_text("allow_hosts")
    in_every_look(page, "story-artifacts")
    asked, address = [], page.url
    page.on("request", lambda request: asked.append(request.url))
    for name, content in (("<b>report.html", HTML), ("plot.svg", SVG)):
        with page.expect_download() as download:
            follow(page, name)
        assert Path(download.value.path()).read_text() == content
        assert download.value.suggested_filename.endswith(name[-8:])
        headers = page.request.get(download.value.url).headers
        assert headers["content-type"] == "application/octet-stream"
        assert headers["content-security-policy"].endswith("; sandbox")
    assert (page.url, page.title()) == (address, f"Job {job_id} · executor")
    assert not [url for url in asked if url.endswith(("/ran", "/x"))]


def test_a_pull_request_on_gitea_is_followed_from_its_ticket_to_its_merge(page, visit, host, gitea):
    host.configure(gitea.table())
    issue = gitea.open_issue(f"Round totals {HTML}", "They are a cent short.")
    job = {"repo": "app", "ticket": f"#{issue}", "until": "merged", "checks": ["true"]}
    job_id = host.submit("echo up > rounding", type="implement", **job)
    host.start()
    visit(job_id)

    link = page.locator("#pull-request a")
    expect(link).to_be_visible()
    [pull] = gitea.pulls()
    expect(link).to_have_attribute("href", pull["html_url"])
    expect(page.locator("h1")).to_contain_text(f"Round totals {HTML}")
    expect(page.locator("#issue a")).to_have_attribute("href", re.compile(f"/issues/{issue}$"))
    expect(page.locator("#standing")).to_contain_text("with 1 check passed")
    in_every_look(page, "story-pull")
    follow(page, f"#{host.show(job_id)['children'][0]}")
    expect(page.locator("#standing")).to_contain_text("waits for")
    in_every_look(page, "story-follow")
    gitea.status(pull["head"]["sha"], "success")
    gitea.review(pull["number"], "APPROVED")
    expect(page.locator("#heading .state")).to_have_text("merged")
    expect(link).to_have_attribute("href", pull["html_url"])
