"""Each job has its own ports, and its gateway lasts no longer than its program."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from executor.sandbox.view import plan_git
from tests.sandbox.test_walls import command, got, probing
from tests.support.agents import agent_table
from tests.support.processes import alive
from tests.support.programs import require
from tests.support.waiting import until

JOBS = 16
SERVE_AND_ASK = """
import os, socket, time
server, me = socket.create_server(("", 8000)), os.environ["EXECUTOR_JOB_ID"].encode()
print("serving", "now", flush=True)
while not os.path.exists(os.environ["EXECUTOR_ARTIFACTS"] + "/go"):
    time.sleep(0.1)
flags = socket.AI_ADDRCONFIG
client = socket.create_connection(socket.getaddrinfo("localhost", 8000, 2, flags=flags)[0][4])
server.accept()[0].sendall(me)
assert client.recv(9) == me
"""
ASK_AND_WAIT = "curl -s http://cdn.test; echo asked$?; test $EXECUTOR_ATTEMPT = 2 || sleep 100"


def test_sixteen_checks_serve_on_one_port_at_once_and_each_meets_its_own(sandboxed):
    sandboxed.configure(sandbox="all", slots=JOBS)
    check = command(sys.executable, "-ISc", SERVE_AND_ASK)
    jobs = [sandboxed.submit("true", checks=[check], max_attempts=1) for _ in range(JOBS)]
    sandboxed.start()
    for job in jobs:
        sandboxed.await_output(job, "serving now")
    for job in jobs:
        (sandboxed.home.scratch / f"{job}.1/out/artifacts/go").touch()
    assert [sandboxed.wait(job)["state"] for job in jobs] == ["succeeded"] * JOBS


@pytest.mark.parametrize("network", ["registries", "public", "host"])
def test_the_hosts_loopback_and_abstract_sockets_are_out_of_reach(sandboxed, network):
    name = f"executor-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(f"\0{name}")
        unix.listen()
        port = tcp.getsockname()[1]
        python = "import socket; socket.socket({}).connect({!r})".format
        probes = {
            "tcp": command(sys.executable, "-ISc", python("", ("127.0.0.1", port))),
            "abstract": command(sys.executable, "-ISc", python(1, f"\0{name}")),
        }
        sandboxed.configure(sandbox="all", network=network)
        job = sandboxed.finish(probing(probes))
    assert job["state"] == "succeeded"
    assert got(sandboxed.log(job["id"])) == (set(probes) if network == "host" else set())


def test_gits_sandbox_has_no_network(tmp_path):
    require("bwrap")
    argv = [*plan_git(tmp_path, tmp_path, []).argv(tmp_path), "--as-pid-1"]
    argv += ["readlink", "/proc/self/ns/net"]
    inside = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.strip()
    assert inside != os.readlink("/proc/self/ns/net")


def gateway_of(host, job):
    host.await_output(job, "asked0")
    attempt = psutil.Process(host.attempt_pid(job))
    [gateway] = [child for child in attempt.children() if child.name() != "bwrap"]
    return attempt, gateway


def test_the_gateway_is_no_leftover_and_hides_none(sandboxed):
    job = sandboxed.finish("curl -s http://cdn.test; setsid sleep 100 &")
    cleanup = job["attempts"][0]["evidence"]["cleanup"]
    assert (job["state"], cleanup["verdict"], cleanup["killed"]) == ("succeeded", "confirmed", 1)


def test_an_attempt_whose_gateway_dies_is_handed_back_uncharged(sandboxed, remote):
    sandboxed.configure(agent_table("a", argv=["sh", "-c", f"{ASK_AND_WAIT}; touch new"]))
    sandboxed.start()
    job = sandboxed.submit(repo=remote.url, agent="a", prompt="go", max_attempts=1)
    gateway_of(sandboxed, job)[1].kill()

    shown = sandboxed.wait(job)
    assert shown["attempts"][0]["error_kind"] == "sandbox_failed"
    assert "gateway died" in shown["attempts"][0]["error_message"]
    assert shown["state"] == "succeeded"


def test_the_gateway_dies_with_its_attempt_even_with_no_supervisor_to_end_it(sandboxed):
    supervisor = sandboxed.start()
    attempt, gateway = gateway_of(sandboxed, sandboxed.submit(ASK_AND_WAIT, max_attempts=1))
    psutil.Process(supervisor.pid).suspend()
    attempt.kill()
    until(lambda: not alive(gateway.pid), what="the gateway's end")
