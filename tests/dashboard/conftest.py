import re

import pytest
import requests

from executor.config.home import Home
from tests.support.server import Server


@pytest.fixture
def server(host):
    """Over the host's own embedded queue."""
    host.home = Home(host.folder / "home")
    host.env["EXECUTOR_HOME"] = str(host.home.path)
    with Server(host.folder) as server:
        yield server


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
        return self.post(path, data={"form_key": self.form_key, **fields}, headers=headers)

    def listed(self, **filters):
        page = self.get("/", params=filters)
        assert page.status_code == 200, page.text
        return [int(job_id) for job_id in re.findall(r'href="/jobs/(\d+)"', page.text)]
