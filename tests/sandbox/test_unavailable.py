"""Where no sandbox can start, the jobs that need one wait, and the operator is told why."""

import subprocess
from pathlib import Path

import pytest

from tests.support.agents import agent_table
from tests.support.host import BIN
from tests.support.programs import require
from tests.support.waiting import until

AGENT = agent_table("mine", argv=["sh", "-c", "echo done > edit"])


@pytest.fixture
def install_bubblewrap(host):
    """Until this is called, the host's PATH has none."""
    folder = host.folder / "bin"
    folder.mkdir()
    for name in ("git", "sh"):
        (folder / name).symlink_to(require(name))
    host.env["PATH"] = str(folder)
    program = Path(require("bwrap"))
    return lambda: (folder / "bwrap").symlink_to(program)


def assert_only_agents_wait(host, remote, *advice, mend):
    job_id = host.submit(repo=remote.url, agent="mine", prompt="go", max_attempts=1)
    until(lambda: host.status()["blocked"], what="a reason")
    said = " ".join(host.ctl("status").stdout.split())
    assert [words for words in (*advice, 'sandbox = "off"') if words not in said] == []
    assert host.finish("true")["state"] == "succeeded"
    assert (host.show(job_id)["state"], host.show(job_id)["attempts"]) == ("queued", [])
    mend()
    host.finish("true")  # Spares the wait for the next heartbeat.
    job = host.wait(job_id)
    assert (job["state"], job["attempts"][0]["evidence"]["sandboxed"]) == ("succeeded", True)
    assert not host.status()["blocked"]


def test_agents_wait_for_bubblewrap_to_be_installed(host, remote, install_bubblewrap):
    host.configure(AGENT)
    host.start()
    advice = "bubblewrap is not on PATH", "Install the package"
    assert_only_agents_wait(host, remote, *advice, mend=install_bubblewrap)


@pytest.mark.parametrize("sysctl", ["max_user_namespaces", "max_net_namespaces"])
def test_agents_wait_for_namespaces_to_be_allowed(host, remote, sysctl):
    limit = f"/proc/sys/user/{sysctl}"  # Each user namespace has its own.
    require("bwrap")
    host.configure(AGENT)
    script = f'echo 0 > {limit} && exec "$0" run'
    argv = [require("unshare"), "--map-root-user", "sh", "-c", script, BIN / "executor"]
    host.supervisors.append(supervisor := subprocess.Popen(argv, env=host.env))
    until(host.status, what="the supervisor")
    enter = [require("nsenter"), "--user", "--preserve-credentials", f"--target={supervisor.pid}"]

    def allow():
        subprocess.run([*enter, "sh", "-c", f"echo 100 > {limit}"], check=True)

    assert_only_agents_wait(host, remote, f"user.{sysctl}", mend=allow)


def test_jobs_on_the_hosts_network_need_no_network_namespace(host, remote):
    require("bwrap")
    host.configure(AGENT, network="host")
    job_id = host.submit(repo=remote.url, agent="mine", prompt="go", max_attempts=1)
    script = 'echo 0 > /proc/sys/user/max_net_namespaces && exec "$0" run --once'
    argv = [require("unshare"), "--map-root-user", "sh", "-c", script, BIN / "executor"]
    subprocess.run(argv, env=host.env, timeout=60)
    job = host.show(job_id)
    assert job["state"] == "succeeded"
    assert job["attempts"][0]["evidence"]["sandboxed"]


def test_nothing_runs_where_everything_needs_the_missing_sandbox(host, install_bubblewrap):
    host.configure(sandbox="all")
    job_id = host.submit("true")
    assert "bubblewrap is not on PATH" in host.once().stderr
    assert host.show(job_id)["attempts"] == []
    install_bubblewrap()
    host.once()
    assert host.show(job_id)["state"] == "succeeded"


def test_agents_need_no_bubblewrap_where_the_sandbox_is_off(host, remote, install_bubblewrap):
    host.configure(AGENT, sandbox="off")
    job = host.finish(repo=remote.url, agent="mine", prompt="go")
    assert (job["state"], job["attempts"][0]["evidence"]["sandboxed"]) == ("succeeded", False)


def test_a_sandbox_that_goes_missing_later_is_reported_too(host, remote, install_bubblewrap):
    host.configure(AGENT)
    install_bubblewrap()
    host.start()
    assert host.finish(repo=remote.url, agent="mine", prompt="go")["state"] == "succeeded"
    (host.folder / "bin/bwrap").unlink()
    job_id = host.submit(repo=remote.url, agent="mine", prompt="go", max_attempts=1)
    until(lambda: "bubblewrap is not on PATH" in str(host.status()["blocked"]))
    assert host.show(job_id)["attempts"] == []
