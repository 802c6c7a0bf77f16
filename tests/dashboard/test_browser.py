"""The dashboard's own pages and actions, in Chromium. Buttons are pressed by keyboard."""

import json
import re
import subprocess
from contextlib import ExitStack, suppress

import psutil
import trustme
from playwright.sync_api import expect

from executor.model.errors import ErrorKind
from tests.dashboard.conftest import HTML, LOOKS, assert_fits, press, screenshot, sign_in, wear
from tests.dashboard.night import Night
from tests.support.host import BIN
from tests.support.nginx import Nginx
from tests.support.postgres import _free_port
from tests.support.server import Server

PAGES = ["/", "/jobs", "/batches", "/batch?name=bump", "/schedules", "/hosts", "/cost", "/submit"]
SCHEDULE = """[[schedules]]
name = "nightly"
cron = "0 3 1 1 *"
timezone = "Europe/Berlin"
job = { argv = ["echo", %s], requires = ["gpu", "ssd"] }
"""


def enter(page, server, path="/", role="submit"):
    page.goto(path)
    sign_in(page, server.token(role, "desk"))


def with_schedule(server, words):
    server.stop()
    (server.folder / "server.toml").write_text(SCHEDULE % json.dumps(words))
    server.start()


def test_every_page_is_readable_in_every_look(page, server, store):
    with_schedule(server, "good night")
    ids = Night(store).all()
    enter(page, server)
    expect(page.get_by_role("heading", level=1)).to_have_text("3 jobs need you")
    ready = page.get_by_role("region", name="Ready to review")
    for fact in ("PAY-88 Retry failed webhooks", "billing", "4 files +118", "2 checks", "$1.12"):
        expect(ready).to_contain_text(fact)
    for path in PAGES:
        page.goto(path)
        for look in LOOKS:
            wear(page, look)
            assert_fits(page)
            screenshot(page, f"{path[1:].partition('?')[0] or 'overview'}-{look}")

    page.goto("/jobs")  # Still at a phone's width.
    title = page.locator(f"#job-{ids['timeout']} .work a")
    assert title.evaluate("a => a.parentNode.scrollWidth <= a.parentNode.clientWidth")
    assert title.bounding_box()["width"] > 200
    page.goto("/cost")
    expect(page.get_by_role("cell", name="$4.41")).to_be_in_viewport(ratio=1)
    page.goto("/schedules")
    expect(page.get_by_role("region", name="nightly")).to_contain_text("Jan 01, 03:00 CET")
    expect(page.get_by_role("region", name="nightly")).to_contain_text("gpu, ssd")


def test_text_stays_text_on_every_page(any_page, server, store):
    page, odd = any_page, f" {HTML}{'w' * 90}"
    with_schedule(server, odd)
    Night(store, odd).all()
    enter(page, server)
    page.goto("/batches")
    page.get_by_role("link", name=f"bump{odd}").press("Enter")
    page.wait_for_url("**/batch?*")
    for path in (page.url, "/", "/jobs", "/batches", "/schedules", "/hosts"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(HTML)
        expect(page.locator("main img, main script")).to_have_count(0)
        assert_fits(page)


def test_what_needs_a_person_is_settled_from_the_first_page(any_page, server, store):
    page, night = any_page, Night(store)
    ids = night.all()
    slow = night.failed("Reindex", ErrorKind.TIMEOUT, "Too slow.", timeout=60.0)
    after = night.queued("Clean up", after=[slow])
    held = night.failed("Announce it", ErrorKind.HELD, "It is held.")
    rejected = night.rejected("Review the plan", "It loses data.")
    enter(page, server)
    entry = {name: page.locator(f"#job-{job_id}") for name, job_id in ids.items()}
    expect(page.locator(f"#job-{rejected} .badge.bad")).to_have_text("rejected")
    expect(entry["unchanged"].locator(".badge.plain")).to_have_text("no change")

    expect(entry["question"]).to_contain_text("Round half up, or half even?")
    entry["question"].get_by_role("link").first.focus()
    page.keyboard.press("Tab")
    page.keyboard.type("Half even.")
    night.queued("One more")  # What is being typed outlasts an update.
    expect(page.locator("main")).to_contain_text("One more")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text(f"Answered #{ids['question']}")
    assert [each.text for each in store.get(ids["question"]).messages] == ["Half even."]

    entry["timeout"].get_by_role("button", name="Retry with a timeout of 1h").dblclick()
    expect(page.locator("#notice")).to_have_text(f"Queued #{ids['timeout']} again.")
    assert store.get(ids["timeout"]).job.timeout == 3600
    press(page, f"Retry together with #{slow}")
    expect(page.locator("#notice")).to_have_text(f"Queued #{slow}, #{after} again.")
    assert store.get(slow).job.timeout == 120
    press(page, "Release the pull request")
    expect(page.locator(f"#job-{held} .badge")).to_have_text("queued")
    idle = night.idle("Speed it up", "It is fast enough.")
    page.get_by_label("What should it do differently?").fill("Look at the index.")
    press(page.locator(f"#job-{idle}"), "Retry")
    expect(page.locator("#notice")).to_have_text(f"Queued #{idle} again.")
    assert night.host.claim(only=[idle]).note == "Look at the index."
    expect(page.get_by_role("heading", level=1)).to_have_text("2 jobs need you")

    page.goto(f"/jobs/{ids['running']}")
    page.get_by_label("Tell the agent something").fill("Use the formal address.")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#notice")).to_contain_text("will be told")
    assert [each.text for each in store.get(ids["running"]).messages] == ["Use the formal address."]
    press(page, "Cancel job")
    expect(page.locator("#heading .state")).to_have_text("stopping")

    copied = page.context.cookies()
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    page.context.add_cookies(copied)
    page.goto("/jobs")
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_job_is_submitted_and_its_host_is_paused_resumed_and_drained(
    any_page, server, host, remote
):
    page = any_page
    host.configure(trusted_submitters=["desk"], name="attic")
    supervisor = host.start()
    enter(page, server, "/hosts")
    press(page, "Pause")
    expect(page.locator("#hosts .state").first).to_have_text("paused")

    page.get_by_role("link", name="New job").press("Enter")
    page.get_by_label("Repository", exact=True).fill("shpo")
    page.get_by_label("Task").fill("Add a note\n\nIn two lines.")
    page.get_by_label("Command").fill("printf 'a\\n-- b\\n' > note")
    press(page, "Queue the job")
    expect(page.get_by_role("alert")).to_contain_text("'shpo' is not known")
    page.get_by_label("Repository", exact=True).fill(remote.url)
    press(page, "Queue the job")
    expect(page.locator("#notice")).to_have_text("Queued #1.")
    assert host.show(1)["prompt"] == "Add a note\n\nIn two lines."

    page.goto("/")
    reason = json.loads(host.ctl("show", 1, "--json").stdout)["waiting_for"]
    assert "unpause" in reason
    expect(page.locator("#job-1")).to_contain_text(f"waits for {reason}")
    assert host.status()["state"] == "paused"
    page.get_by_role("link", name="Hosts").press("Enter")
    press(page, "Resume")
    assert host.wait(1)["state"] == "succeeded"
    page.goto("/")
    expect(page.get_by_role("region", name="Ready to review")).to_contain_text("1 file +2")

    page.goto("/hosts")
    page.get_by_text("Shut this host down").press("Enter")
    expect(page.get_by_text("The dashboard cannot bring it back")).to_be_visible()
    press(page, "Drain and exit")
    assert supervisor.wait(60) == 0
    waiting = host.submit("true")
    page.goto("/jobs")
    expect(page.locator(f"#job-{waiting}")).to_contain_text("a supervisor: start one")


def test_an_answer_that_is_being_typed_never_goes_to_a_later_question(page, server, store):
    night = Night(store)
    job_id = night.asking("Tidy up", "May I rename it?")
    enter(page, server)
    for path, later in (("/", "May I delete the tests?"), (f"/jobs/{job_id}", "May I drop it?")):
        page.goto(path)
        page.get_by_label("Your answer").fill("Yes, do.")
        page.context.set_offline(True)  # The page misses the time between the two questions.
        store.answer(job_id, "No.")
        night.claim = night.host.claim()
        night.ask(later)
        page.context.set_offline(False)
        expect(page.locator("#stale")).to_contain_text("has moved on")
        press(page, "Answer")
        expect(page.get_by_role("alert")).to_contain_text("has run again")
        expect(page.locator("main")).to_contain_text("Yes, do.")
        assert store.get(job_id).question == later


def test_jobs_start_without_waiting_for_a_heartbeat_beside_the_dashboard(page, server, store, host):
    host.configure(heartbeat="1h", lease="2h", trusted_submitters=["desk"])
    supervisor = psutil.Process(host.start().pid)
    enter(page, server, "/submit")
    page.get_by_label("Command").fill("true")

    def suspend(_):
        for each in (supervisor, *supervisor.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                each.suspend()
                asleep.callback(each.resume)

    with ExitStack() as asleep:  # So the server is the first to hear of the job.
        store.write(suspend)  # None of them holds the database's lock then.
        press(page, "Queue the job")
        expect(page.locator("#heading .state")).to_have_text("queued")
    expect(page.locator("#heading .state")).to_have_text("succeeded")


def test_a_codemod_is_told_by_repository_title_and_size(page, server, host, make_remote):
    texts = {"shop": "old\n", "blog": "old\nold\n", "docs": "new\n", "tools": "old\n"}
    policies = {"blog": 'checks = [{ run = "grep old name" }]', "tools": 'protected = ["name"]'}
    told = {
        "shop": ("succeeded", "1 file +1 -1", "Read the change"),
        "blog": ("failed", "1 file +2 -2", "Read the log"),
        "docs": ("no change", "", ""),
        "tools": ("failed", "1 file +1 -1", "Read the change"),
    }
    tables = ""
    for name, text in texts.items():
        remote = make_remote({"name": text, ".executor.toml": policies.get(name, "checks = []")})
        tables += f"[repos.{name}]\nurl = {json.dumps(remote.url)}\n"
    host.configure(tables)
    task = ("--ticket", "OPS-7", "--prompt", "Use the new name", "--max-attempts", 1)
    host.ctl(
        "submit", "--all-repos", *task, "--batch", "b", "--", "sed", "-i", "s/old/new/", "name"
    )
    host.once()

    enter(page, server)
    title = "OPS-7 Use the new name"
    summary, listed = (host.ctl(command).stdout for command in ("summary", "list"))
    for name, (result, size, action) in told.items():
        assert f"{result:<9}  {name}  {title}  {size}".strip() in summary
        assert re.search(f"{name} +{title} +{re.escape(size)}", listed)
        for path, look in (("/jobs", LOOKS[0]), ("/batch?name=b", LOOKS[0]), ("/", LOOKS[-1])):
            wear(page, look)
            page.goto(path)
            row = page.locator("[id^=job-]", has=page.get_by_title(name, exact=True))
            expect(row.get_by_role("link", name=title)).to_be_visible()
            expect(row.locator(".badge")).to_have_text(result)
            sizes = row.locator(".size").all_inner_texts()
            assert "".join(sizes).replace("\N{MINUS SIGN}", "-") == size
        expect(row.locator(".next")).to_have_text(action)


def test_a_batch_is_cancelled_and_retried_as_one(any_page, server, store):
    page, night = any_page, Night(store)
    slow = night.failed("Tidy", ErrorKind.TIMEOUT, "Too slow.", timeout=60.0, batch="tidy & co")
    rest = night.queued("Tidy", repo="docs", batch="tidy & co")
    other = night.queued("Not in it")
    enter(page, server, "/batches")
    page.get_by_role("link", name="tidy & co").press("Enter")
    press(page, "Cancel the rest")
    expect(page.locator("#notice")).to_have_text(f"Cancelled #{rest}.")
    press(page, "Retry all")
    expect(page.locator("#notice")).to_have_text(f"Queued #{slow}, #{rest} again.")
    assert set(store.states([slow, rest, other]).values()) == {"queued"}
    assert store.get(slow).job.timeout == 120
    page.get_by_role("link", name="As a table").press("Enter")
    expect(page.locator("tbody tr")).to_have_count(2)


def test_a_search_stays_live_and_says_when_it_is_not(any_page, server, store):
    page, night = any_page, Night(store)
    ids = night.all()
    first = night.failed("", ErrorKind.CHECK_FAILED, "It is red.", argv=["sh", "-c", "make lint"])
    enter(page, server, "/jobs", "read")
    expect(page.get_by_role("button")).to_have_text(["Sign out", "Search"])
    rows, pulse = page.locator("tbody tr"), page.locator("#pulse")
    command = page.locator(f"#job-{first} .work a").inner_text()
    assert command == "sh -c 'make lint'"
    searches = {"57": ids["question"], "#57": ids["question"], f"#{ids['ready']}": ids["ready"]}
    for text, job_id in (searches | {command: first, "check_failed": first}).items():
        page.get_by_label("Search").fill(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(rows).to_have_id(f"job-{job_id}")
    expect(page.locator("#counts b")).to_have_text(["1", "0", "0", "0", "1", "0", "0"])

    page.locator(f"#job-{first} small").select_text()
    expect(pulse).to_have_text("Paused")
    night.failed("Format", ErrorKind.CHECK_FAILED, "It is red too.")
    expect(page.locator("#stale")).to_contain_text("text is selected")
    page.evaluate("getSelection().removeAllRanges()")
    expect(rows).to_have_count(2)
    expect(pulse).to_have_text("Live")

    server.stop()
    expect(page.locator("#stale")).to_contain_text("the server cannot be reached")
    screenshot(page, f"stale-{page.viewport_size['width']}")
    server.start()
    expect(pulse).to_have_text("Live")
    page.goto("/jobs/abc")
    expect(page.get_by_role("alert")).to_have_text("There is no page at this address")
    page.goto("/")
    assert server.command("token", "revoke", "desk").returncode == 0
    expect(page.get_by_label("Token")).to_be_visible()


def test_one_command_prints_a_link_that_signs_in_once(open_page, host):
    argv = [BIN / "executor", "dashboard", "--bind", bind := f"127.0.0.1:{_free_port()}"]
    with subprocess.Popen(argv, env=host.env, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = process.stdout.readline().strip()
            page, second = open_page(f"http://{bind}"), open_page(f"http://{bind}")
            assert second.request.get(link).ok  # As a chat's preview would.
            page.goto(link)
            expect(page.get_by_role("heading", level=1)).to_have_text("Nothing needs you")
            expect(page.get_by_role("link", name="New job")).to_be_visible()
            second.goto(link)
            expect(second.get_by_role("alert")).to_contain_text("has been used")

            assert "--url" in host.run("executor", *argv[1:], code=2).stderr
            words = ("dashboard", "--read-only", "--url", f"http://{bind}")
            second.goto(host.run("executor", *words).stdout.strip())
            expect(second.get_by_text("Read only")).to_be_visible()
        finally:
            process.terminate()


def test_a_session_behind_a_tls_proxy_holds_on_two_servers_until_sign_out(
    open_page, postgres, tmp_path
):
    pem, url = tmp_path / "proxy.pem", postgres.fresh_database()
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    address = f"127.0.0.1:{_free_port()}"
    with Server(tmp_path / "a", url) as one, Server(tmp_path / "b", url) as two:
        # Forms go to one server, and pages come from the other.
        directives = f"""listen {address} ssl; ssl_certificate {pem}; ssl_certificate_key {pem};
            location ~ ^/(sign-in|sign-out|submit)$ {{
                proxy_pass {two.url}; proxy_set_header Host $host;
            }}"""
        with Nginx(tmp_path / "nginx", one.url, directives):
            page, thief = (open_page(f"https://{address}", ignore_https_errors=True) for _ in "ab")
            enter(page, one, "/submit")
            page.get_by_label("Command").fill("true")
            press(page, "Queue the job")
            press(page, "Cancel job")
            expect(page.locator("#heading .state")).to_have_text("cancelled")
            [cookie] = page.context.cookies()
            assert (cookie["secure"], cookie["httpOnly"]) == (True, True)

            thief.context.add_cookies([cookie])
            thief.goto("/jobs")
            expect(thief.locator("#job-1")).to_be_visible()
            press(page, "Sign out")
            expect(page.get_by_label("Token")).to_be_visible()
            expect(thief.get_by_label("Token")).to_be_visible()
