import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.programs import require

ATTRIBUTES = {".gitattributes": "*.bin filter=lfs -text\n"}


def oid(content):
    return hashlib.sha256(content.encode()).hexdigest()


def pointer(content):
    version = "version https://git-lfs.github.com/spec/v1"
    return f"{version}\noid sha256:{oid(content)}\nsize {len(content)}\n"


def stored(remote, content):
    name = oid(content)
    return remote.path / "lfs/objects" / name[:2] / name[2:4] / name


def test_lfs_objects_travel_with_checkpoints_and_pushes(host, make_remote):
    require("git-lfs")
    remote, plain = make_remote(ATTRIBUTES | {"a.bin": pointer("old")}), make_remote()
    stored(remote, "old").parent.mkdir(parents=True)
    stored(remote, "old").write_text("old")
    script = """if [ $EXECUTOR_ATTEMPT = 1 ]; then
                  grep -x old a.bin; test -z "$(git status --porcelain)"
                  printf first > a.bin; git commit -qam a; printf second > a.bin; exit 1
                fi; grep -x second a.bin; printf new > b.bin"""
    checks = ["grep -x second a.bin && grep -x new b.bin"]
    job = host.submit(
        script, repo=remote.url, branch="b", max_attempts=2, checks=checks, resumable=True
    )
    dangling = host.submit(f"printf '{pointer('lost')}' > c.bin", repo=remote.url, branch="c")
    begun = host.submit("git lfs track '*.bin'; printf x > x.bin", repo=plain.url, branch="b")

    host.once()

    assert host.show(job)["state"] == "succeeded", host.show(job)["error_message"]
    assert remote.read("b", "a.bin") == pointer("second").strip()
    for content in ("first", "second", "new"):
        assert stored(remote, content).read_text() == content
    assert host.show(dangling)["error_kind"] == "unfetchable", host.show(dangling)["error_message"]
    assert not remote.head("c")
    assert host.show(begun)["state"] == "succeeded", host.show(begun)["error_message"]
    assert stored(plain, "x").read_text() == "x"


def test_a_file_that_lfs_begins_to_track_becomes_a_pointer(host, make_remote):
    require("git-lfs")
    remote = make_remote({"a.bin": "old"})

    job = host.finish("git lfs track '*.bin'", repo=remote.url, branch="b")

    assert job["state"] == "succeeded", job["error_message"]
    assert remote.read("b", "a.bin") == pointer("old").strip()
    assert stored(remote, "old").read_text() == "old"


class LfsServer(BaseHTTPRequestHandler):
    def do_POST(self):
        batch = json.loads(self.body())
        for entry in batch["objects"]:
            href = f"http://{self.headers['Host']}/{entry['oid']}"
            entry["actions"] = {batch["operation"]: {"href": href}}
        self.answer(json.dumps({"objects": batch["objects"]}).encode())

    def do_GET(self):
        self.answer(self.server.objects[self.path[1:]])

    def do_PUT(self):
        self.server.objects[self.path[1:]] = self.body()
        self.answer(b"")

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def answer(self, content):
        self.send_response(200)
        self.send_header("Content-Type", "application/vnd.git-lfs+json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), LfsServer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_the_base_names_the_lfs_server(host, make_remote, server):
    require("git-lfs")
    server.objects = {oid("old"): b"old"}
    config = f"[lfs]\nurl = http://127.0.0.1:{server.server_port}/lfs\n"
    remote = make_remote(ATTRIBUTES | {"a.bin": pointer("old"), ".lfsconfig": config})

    job = host.finish("printf er >> a.bin; rm .lfsconfig", repo=remote.url, branch="b")

    assert job["state"] == "succeeded", job["error_message"]
    assert server.objects[oid("older")] == b"older"


def test_a_host_without_git_lfs_says_so(host, make_remote, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(require("git"))
    host.env["PATH"] = str(tmp_path / "bin")

    job = host.finish("true", repo=make_remote(ATTRIBUTES).url, branch="b")

    assert job["state"] == "failed"
    assert "git-lfs is not on the supervisor's PATH" in str(job)
