"""A refusal fails at once, an outage costs nothing, and what can be known comes first."""

import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from executor.process.tree import is_running
from tests.support.programs import unavailable
from tests.support.remote import git
from tests.support.waiting import until

NEW_GIT = Path(__file__).parents[2] / ".tools/git/bin"


@pytest.fixture
def served(remote):
    """Serves the remote over HTTP. `refusals` gives a status for a method and the end of a path."""
    refusals = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            for (method, end), status in refusals.items():
                if method == self.command and self.path.endswith(end):
                    return self.send_error(status)
            path, _, query = self.path.partition("?")
            env = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(remote.path.parent),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REMOTE_USER": "me",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers["Content-Type"] or "",
            }
            done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
            return self.wfile.write(b"HTTP/1.0 200 OK\r\n" + done.stdout)

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/remote.git", refusals
        server.shutdown()


@pytest.fixture
def new_git(host):
    if not (NEW_GIT / "git").exists():
        unavailable("a recent git in .tools/git")
    (host.folder / "bin").mkdir()
    (host.folder / "bin/git").symlink_to(NEW_GIT / "git")
    host.env["PATH"] = f"{host.folder / 'bin'}:{host.env['PATH']}"


def kinds(job):
    return [attempt["error_kind"] for attempt in job["attempts"]]


def test_a_push_that_is_too_large_fails_at_once(host, served):
    url, refusals = served
    refusals["POST", "git-receive-pack"] = 413
    job = host.finish("touch new", repo=url, branch="b")
    assert kinds(job) == ["push_rejected"]
    assert "413" in job["error_message"]


def test_large_files_that_the_server_will_not_take_fail_at_once(host, remote, served):
    url, refusals = served
    refusals["POST", "objects/batch"] = 413
    remote.commit({".gitattributes": "*.bin filter=lfs -text\n"})
    assert kinds(host.finish("echo 1 > new.bin", repo=url, branch="b")) == ["push_rejected"]


def test_credentials_that_cannot_push_are_found_before_the_work(host, served):
    url, refusals = served
    refusals["GET", "git-receive-pack"] = 403
    job = host.finish(f"touch {host.folder}/ran", repo=url, branch="b")
    assert kinds(job) == ["push_unauthorized"]
    assert not (host.folder / "ran").exists()


@pytest.mark.parametrize(("theirs", "ours"), [("executor", None), ("fix/a", "fix")])
def test_a_branch_in_the_way_is_found_before_the_work(host, remote, theirs, ours):
    remote.commit({"other": ""}, branch=theirs)
    named = {"branch": ours} if ours else {"type": "implement"}
    job = host.finish(f"touch {host.folder}/ran", repo=remote.url, **named)
    assert kinds(job) == ["push_rejected"]
    assert f"a branch {theirs}," in job["error_message"]
    assert not (host.folder / "ran").exists()


def test_a_push_that_is_never_answered_costs_no_attempt(host, remote):
    remote.hook("pre-receive", 'rm "$0"; sleep 600')
    script = f"echo ran >> {host.folder}/runs; touch new"
    job = host.finish(script, repo=remote.url, branch="b", timeout=8, max_attempts=1)
    assert kinds(job) == ["remote_unreachable", None]
    assert (host.folder / "runs").read_text() == "ran\n"


def test_a_partial_clone_serves_as_a_remote(host, remote, new_git):
    remote.commit({"README": "later\n"})
    remote.git("config", "uploadpack.allowFilter", "true")
    git(host.folder, "clone", "-q", "--filter=blob:none", f"file://{remote.path}", "partial")
    job = host.finish("git show HEAD^:README | grep hello", repo=str(host.folder / "partial"))
    assert kinds(job) == [None]


def test_a_stale_lock_on_a_table_of_refs_is_cleared(host, remote, new_git):
    host.finish("true", repo=remote.url)
    [mirror] = host.home.repos.glob("*/mirror.git")
    migrate = [NEW_GIT / "git", "-C", mirror, "refs", "migrate", "--ref-format=reftable"]
    subprocess.run(migrate, check=True)
    (mirror / "reftable/tables.list.lock").touch()
    assert kinds(host.finish("touch new", repo=remote.url, branch="b")) == [None]


@pytest.mark.parametrize(
    ("hook", "expected"),
    [("pre-receive", ["remote_unreachable", None]), ("post-receive", [None])],
)
def test_a_silent_push_is_ended_and_the_remote_is_read_back(host, remote, hook, expected):
    """The supervisor is started with less patience than its two minutes."""
    remote.hook(hook, 'rm "$0"; sleep 600')
    job = host.submit("touch new", repo=remote.url, branch="b", max_attempts=1)
    impatient = """if True:
        import runpy, executor.workspace.remote as remote
        remote.SILENCE = 5
        runpy.run_module("executor.cli.host", run_name="__main__")"""
    host.run("python", "-P", "-c", impatient, "run", "--once")
    assert kinds(host.show(job)) == expected


def test_a_checkout_gives_up_on_an_ssh_that_is_silent_and_ends_it(host, remote):
    job = host.finish("touch new", repo=remote.url, branch="b")["id"]
    shutil.rmtree(host.home.repos)
    pid = host.folder / "ssh.pid"
    host.env |= {
        "GIT_SSH_COMMAND": f"echo $$ > {pid}; exec sleep 600 #",
        "GIT_SSH_VARIANT": "simple",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "url.ssh://127.0.0.1/app.insteadOf",
        "GIT_CONFIG_VALUE_0": remote.url,
    }
    impatient = """if True:
        import runpy, executor.workspace.remote as remote
        remote.SILENCE = 3
        runpy.run_module("executor.cli.ctl", run_name="__main__")"""
    folder = host.folder / "work"
    done = host.run("python", "-P", "-c", impatient, "checkout", job, folder, code=1)

    assert "gave no answer for 3s" in done.stderr
    assert not folder.exists()
    until(lambda: not is_running(int(pid.read_text())))
