"""A host runs a token's `argv` unsandboxed only if its settings trust that token."""

import json

import pytest
import requests

from tests.support.programs import require
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def bubblewrap():
    require("bwrap")


def was_sandboxed(desk, host, job_id):
    host.once()
    attempt = desk.show(job_id)["attempts"][-1]
    walled = "walled" in host.log(job_id, attempt["number"]).splitlines()
    assert attempt["evidence"]["sandboxed"] == walled
    return walled


def probe(host):
    (key := host.user_home / ".ssh/id_ed25519").parent.mkdir(exist_ok=True)
    key.touch()
    return f"test -r '{key}' || test -r '{host.config}' || echo walled"


def test_only_a_trusted_tokens_command_reaches_the_hosts_keys(fleet):
    desk, guest = fleet.desk(), fleet.machine("guest", "submit")
    host = fleet.machine("one", trusted_submitters=["desk"])
    assert not was_sandboxed(desk, host, desk.submit(probe(host)))
    assert was_sandboxed(desk, host, job_id := guest.submit(probe(host)))
    assert "trusted_submitters" in host.log(job_id)


def test_a_client_cannot_name_the_submitter(fleet):
    desk, host = fleet.desk(), fleet.machine("one", trusted_submitters=["desk"])
    claims = {"submitters": ["desk"], "by": ["desk"]}
    body = [{"job": {"type": "command", "argv": ["sh", "-c", probe(host)], **claims}, **claims}]
    token = {"Authorization": f"Bearer {fleet.server.token('submit', 'guest')}"}
    [job_id] = requests.post(f"{fleet.server.url}/v1/submissions", json=body, headers=token).json()
    assert was_sandboxed(desk, host, job_id)


def test_a_note_from_another_token_takes_the_trust_away(fleet):
    desk, guest = fleet.desk(), fleet.machine("guest", "submit")
    host = fleet.machine("one", trusted_submitters=["desk"])
    job_id = desk.submit(f"{probe(host)}; false", max_attempts=1)
    assert not was_sandboxed(desk, host, job_id)
    guest.ctl("retry", job_id, "--note", "Do something else")
    assert was_sandboxed(desk, host, job_id)


def test_a_tokens_command_waits_where_no_sandbox_starts(fleet):
    desk, host = fleet.desk(), fleet.machine("one", trusted_submitters=[])
    (tools := host.folder / "bin").mkdir()
    (tools / "bwrap").symlink_to(require("false"))
    host.env["PATH"] = f"{tools}:{host.env['PATH']}"
    job_id = desk.submit("true")
    host.start()
    until(lambda: "Sandboxed jobs wait" in desk.ctl("show", job_id).stdout, what="the reason")
    assert desk.show(job_id)["attempts"] == []


def test_variables_or_a_policy_from_an_untrusted_token_cost_setup_its_secrets(
    fleet, remote, tmp_path
):
    (key := tmp_path / "key").write_text("made-up-key-81c3e7")
    key.chmod(0o600)
    fleet.tables = f"[repos.shop]\nurl = {remote.url!r}\nsecrets.KEY = '{key}'\n"
    fleet.tables += "setup = ['test -n \"$KEY\"']\n"
    desk, host = fleet.desk(), fleet.machine("one", trusted_submitters=[])
    plain = desk.submit("true", repo="shop")
    steered = desk.submit("true", repo="shop", env={"NODE_OPTIONS": "-r ./x"}, max_attempts=1)
    job = {"type": "gate_qualification", "repo": "shop", "policy": "checks = []"}
    (file := tmp_path / "job.json").write_text(json.dumps(job))
    own_policy = int(desk.ctl("submit", "--file", file).stdout)
    host.once()
    assert desk.show(plain)["state"] == "succeeded"
    assert "trusted_submitters" in desk.show(steered)["error_message"]
    assert "the job sets `policy`" in desk.show(own_policy)["error_message"]
