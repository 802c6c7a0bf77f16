import base64
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.waiting import until


@pytest.fixture
def guarded_url(remote):
    """The remote, read-only over HTTP, for those who know the password."""

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=remote.path.parent)

        def do_GET(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:pw').decode()}":
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            return self.end_headers()

    remote.git("update-server-info")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/remote.git"
        server.shutdown()


def test_a_mirror_uses_the_hosts_credential_helper_and_never_prompts(host, guarded_url):
    dialog = host.folder / "dialog"
    dialog.write_text('#!/bin/sh\ntouch "$0.shown"\n')
    dialog.chmod(0o755)
    host.env["SSH_ASKPASS"] = str(dialog)

    assert host.finish("true", repo=guarded_url)["error_kind"] == "remote_refused"
    assert not (host.folder / "dialog.shown").exists()

    helper = '[credential]\nhelper = "!echo username=me; echo password=pw; :"\n'
    (host.user_home / ".gitconfig").write_text(helper)
    assert host.finish("grep hello README", repo=guarded_url)["state"] == "succeeded"


def test_an_outage_before_the_work_or_at_the_push_costs_no_attempt(host, make_remote):
    early, late, runs = make_remote(), make_remote(), host.folder / "runs"
    cut_off = f"echo ran >> {runs}; touch new; mv {late.path} {late.path}.away"
    jobs = {
        early: host.submit("touch new", repo=early.url, branch="b", max_attempts=1),
        late: host.submit(cut_off, repo=late.url, branch="b", max_attempts=1),
    }
    early.path.rename(f"{early.path}.away")
    host.start()

    for remote, job in jobs.items():
        until(lambda job=job: "remote_unreachable" in str(host.show(job)), what="the outage")
        remote.path.with_suffix(".git.away").rename(remote.path)

    for remote, job in jobs.items():
        assert host.wait(job)["state"] == "succeeded"
        assert remote.changed("b") == {"new"}
    assert runs.read_text() == "ran\n"


def test_the_ref_lock_of_a_killed_fetch_is_cleared(host, remote):
    host.finish("true", repo=remote.url)
    [mirror] = host.home.repos.glob("*/mirror.git")
    (mirror / "refs/remotes/origin").mkdir(parents=True, exist_ok=True)
    (mirror / "refs/remotes/origin/main.lock").touch()
    remote.commit({"later": ""})

    assert host.finish("test -f later", repo=remote.url)["state"] == "succeeded"


def test_a_worker_sees_the_remotes_branches_as_they_come_go_and_become_folders(host, remote):
    def seen():
        job = host.finish("git for-each-ref --format='%(refname:lstrip=3)' refs/remotes", **ours)
        return set(host.log(job["id"]).split()) - {"HEAD", "main"}

    ours = {"repo": remote.url}
    remote.git("branch", "a", "main")
    assert seen() == {"a"}
    for old, new in (("a", "a/b"), ("a/b", "a")):
        remote.git("branch", "-D", old)
        remote.git("branch", new, "main")
        assert seen() == {new}


def test_names_that_git_refuses_are_reported_and_cost_no_other_file(host, remote):
    loose = "mkdir .GIT; touch .GIT/x git~1 '.g\u200cit' kept; ln -s kept .gitmodules"
    forced = "touch git~1 kept; git -c core.protectNTFS=false add .; "
    forced += "git -c core.protectNTFS=false commit -qm odd"
    scripts = {"loose": loose, "forced": forced}
    jobs = {name: host.submit(text, repo=remote.url, branch=name) for name, text in scripts.items()}

    host.once()

    for name, job in jobs.items():
        assert (host.show(job)["error_kind"], remote.head(name)) == ("unstorable", None)
        assert "diff --git a/kept b/kept" in host.ctl("diff", job).stdout
        assert "git~1" in host.show(job)["error_message"]
