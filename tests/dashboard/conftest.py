import os
import re
import secrets
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from executor.config.home import Home
from executor.queue.store.opening import open_store
from tests.support.programs import require
from tests.support.server import Server

HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script></pre>'
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
SIZES = {"desktop": {"width": 1240, "height": 900}, "phone": {"width": 390, "height": 844}}
LOOKS = [f"{size}-{scheme}" for size in SIZES for scheme in ("light", "dark")]


@pytest.fixture
def server(host):
    """Over the host's own embedded queue."""
    host.home = Home(host.folder / "home")
    host.env["EXECUTOR_HOME"] = str(host.home.path)
    with Server(host.folder) as server:
        yield server


@pytest.fixture
def store(server):
    with closing(open_store(server.settings)) as store:
        yield store


class Visitor(requests.Session):
    """Sends what a browser on the dashboard's own pages would, and follows no redirect."""

    def __init__(self, server, token=None):
        super().__init__()
        self.url, self.trust_env, self.form_key = server.url, False, ""
        self.headers.update({"Origin": server.url, "Connection": "close"})
        if token:
            assert self.send_form("/sign-in", token=token).status_code == 303
            self.form_key = re.search(r'name="form_key" value="(\w+)"', self.get("/").text)[1]

    def request(self, method, path, **options):
        return super().request(method, self.url + path, **options | {"allow_redirects": False})

    def send_form(self, path, headers=None, **fields):
        hidden = {"form_key": self.form_key, "once": secrets.token_hex(8)}
        return self.post(path, data=hidden | fields, headers=headers)

    def listed(self, path="/jobs", **filters):
        page = self.get(path, params=filters)
        assert page.status_code == 200, page.text
        return [int(job_id) for job_id in re.findall(r' id="job-(\d+)"', page.text)]


@pytest.fixture
def browser(no_process_left):
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require("chromium"), args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser):
    """Opens a page with no cookies. It may not load from elsewhere, break its policy or throw."""
    complaints = []

    def open_page(url, look=LOOKS[0], **options):
        page = stack.enter_context(closing(browser.new_page(base_url=url, **options)))
        wear(page, look)
        page.set_default_timeout(60_000)
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda said: "Policy" in said.text and complaints.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(url) or complaints.append(sent.url))
        return page

    with ExitStack() as stack:
        yield open_page
    assert complaints == []


@pytest.fixture
def page(open_page, server):
    return open_page(server.url)


@pytest.fixture(params=["desktop-light", "phone-dark"])
def any_page(request, open_page, server):
    return open_page(server.url, request.param)


def wear(page, look):
    size, scheme = look.split("-")
    page.set_viewport_size(SIZES[size])
    page.emulate_media(color_scheme=scheme)


def press(within, name):
    """By keyboard."""
    within.get_by_role("button", name=name).press("Enter")


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        press(page, "Sign in")


def assert_fits(page):
    """Nothing makes the page scroll sideways."""
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def screenshot(page, name):
    if folder := os.environ.get("EXECUTOR_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)
