import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require

HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script></pre>'
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def page(server):
    """No page may load from elsewhere, break its own policy or throw."""
    chromium, complaints, addresses = require("chromium"), [], []
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(base_url=server.url)
        page.set_default_timeout(60_000)
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda said: "Policy" in said.text and complaints.append(said.text))
        page.on("request", lambda request: addresses.append(request.url))
        yield page
        browser.close()
    assert complaints == []
    assert [url for url in addresses if not url.startswith(f"{server.url}/")] == []


def press(page, name):
    page.get_by_role("button", name=name).click()


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")


def test_an_operator_filters_follows_cancels_retries_and_drains(page, server, host, remote):
    go_on = host.folder / "go on"
    script = f"""printf '\\033[31mfirst\\033[0m javascript:alert(1) https://example.invalid/a.\\n'
        until test -e '{go_on}'; do sleep 0.05; done; echo second "$HTML"
        if test -e '{go_on}.again'; then echo "$HTML" > page.html; else sleep 600; fi"""
    host.configure(trusted_submitters=["operator"])  # Its note has a say in what the job runs.
    other = host.submit(type="smoke")
    job = host.submit(script, repo=remote.url, prompt=f"Mend {HTML}", env={"HTML": HTML})
    host.start()
    host.wait(other)

    page.goto("/")
    sign_in(page, "made-up")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    sign_in(page, server.token("submit", "operator"))
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(2)
    assert page.evaluate("document.cookie") == ""
    page.get_by_label("Text").fill("mend <IMG")
    press(page, "Filter")
    expect(rows).to_have_count(1)
    page.get_by_role("link", name=f"Mend {HTML}").click()

    log = page.locator("#log pre")
    expect(page.locator("#prompt pre")).to_have_text(f"Mend {HTML}")
    expect(log).to_contain_text("first javascript:alert(1)")
    expect(log.locator("a")).to_have_text(["https://example.invalid/a"])
    expect(log).not_to_contain_text("second <")
    go_on.touch()
    expect(log).to_contain_text(f"second {HTML}")

    state = page.locator("#heading .state")
    press(page, "Cancel job")
    expect(state).to_have_text("cancelled")
    go_on.with_suffix(".again").touch()
    page.get_by_label("Note").fill(f"Née {HTML}")
    press(page, "Retry")
    expect(state).to_have_text("succeeded")
    assert host.show(job)["attempts"][-1]["note"] == f"Née {HTML}"
    expect(page.locator("#diff .added")).to_have_text(f"+{HTML}")
    expect(page.get_by_label("Phases")).to_contain_text("publish")
    expect(page.locator("main img, main script")).to_have_count(0)

    page.get_by_role("link", name="Hosts").click()
    expect(page.locator(".timeline a")).to_have_count(3)
    press(page, "Drain")
    assert host.supervisors[0].wait(60) == 0
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_reader_follows_a_link_sees_no_action_and_leaves_on_revocation(page, server, host):
    job = host.submit(type="smoke")
    page.goto(f"/jobs/{job}")
    sign_in(page, server.token("read", "reader"))
    expect(page.locator("#standing")).to_contain_text("a free slot")
    expect(page.get_by_role("button")).to_have_text(["Sign out"])
    assert server.command("token", "revoke", "reader").returncode == 0
    expect(page.get_by_label("Token")).to_be_visible()
