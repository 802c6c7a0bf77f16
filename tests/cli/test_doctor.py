import json
import shutil
import socket

import pytest

from tests.support.github import GitHubWorld
from tests.support.host import BIN
from tests.support.programs import require


def script(path, text):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def tools(host):
    """The only programs on the host's PATH."""
    folder = host.folder / "tools"
    folder.mkdir()
    for program in ("git", "bwrap"):
        (folder / program).symlink_to(require(program))
    host.env["PATH"] = f"{BIN}:{folder}"
    return folder


def faults(host, *options, code=1):
    findings = json.loads(host.run("executor", "doctor", "--json", *options, code=code).stdout)
    return {f["subject"]: f["text"] for f in findings if f["health"] == "fault"}


def test_a_sound_host_has_no_fault(host, tools, remote):
    host.configure(f'[repos.shop]\nurl = "{remote.url}"\n')

    assert "ok    remote shop      answers" in host.run("executor", "doctor").stdout


def test_each_fault_of_the_host_comes_with_its_remedy(host, tools):
    script(tools / "git", "echo git version 2.30.2")
    script(tools / "claude", '[ "$1" = --version ] && echo 2.1.0')
    (tools / "bwrap").unlink()
    host.configure(min_free_disk="1000TB")

    found = faults(host)

    assert set(found) == {"git", "sandbox", "disk", "agent claude"}
    assert "2.38 or later" in found["git"]
    assert "Install the package bubblewrap" in found["sandbox"]
    assert "executor-ctl gc" in found["disk"]
    assert "claude auth login" in found["agent claude"]


def test_an_unreachable_remote_and_a_missing_secret_are_named(host, tools):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2hunter2@127.0.0.1:{unanswered.getsockname()[1]}/shop.git"
        host.configure(f'[repos.shop]\nurl = "{url}"\nsecrets.NPM_TOKEN = "absent"\n')
        found = faults(host)

    assert "Check its url" in found["remote shop"]
    assert "hunter2" not in found["remote shop"]
    assert "NPM_TOKEN" in found["repo shop"]


def test_a_mistyped_setting_is_named_with_what_was_meant(host, tools):
    host.configure(slotz=2)

    assert "slots" in faults(host, code=2)["settings"]


def test_an_agent_that_only_the_shell_finds_is_a_fault_of_the_service(host, tools):
    host.run("executor", "install-service", "--user")
    (later := host.folder / "later").mkdir()
    script(later / "claude", "echo 2.1.0")
    host.env["PATH"] += f":{later}"

    assert faults(host, code=0) == {}
    assert "claude is not on the supervisor's PATH" in faults(host, "--service")["agent claude"]
    shutil.rmtree(later)
    assert faults(host, "--service", code=0) == {}


def test_a_refused_forge_token_comes_with_its_remedy(host, tools, tmp_path):
    (revoked := tmp_path / "revoked.token").write_text("no-longer-valid\n")
    revoked.chmod(0o600)
    with GitHubWorld(tmp_path / "github") as github:
        tokens = {"good": github.token_file("write"), "reader": github.token_file("read")}
        host.configure(
            "".join(
                f"repos.{name}.{key} = {json.dumps(value)}\n"
                for name, token in (tokens | {"revoked": str(revoked)}).items()
                for key, value in (github.settings | {"forge_token_file": token}).items()
            )
        )
        found = faults(host)

    assert set(found) == {"forge reader", "forge revoked"}
    assert all("Put a token that can write" in text for text in found.values())
    assert "may not push" in found["forge reader"]
    assert "Bad credentials" in found["forge revoked"]
    assert "no-longer-valid" not in found["forge revoked"]
