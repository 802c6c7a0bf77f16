"""A sandboxed job reads what the remote has published and its own work, and no other job's."""

import hashlib
import shlex
import shutil

import pytest

from tests.support.programs import require
from tests.support.remote import git

KEY = "made-up-key-4f9a1c7e5b"
# Each is spelt out, since in a pack the byte before a marker may be a letter too.
MARKERS = "(published|refused|library|large|inner|dropped|saved)-marker"


@pytest.fixture(autouse=True)
def sandboxed(host, remote):
    require("bwrap")
    (key := host.folder / "key").write_text(KEY)
    key.chmod(0o600)
    secret = f"secrets.KEY = {{file = '{key}', phases = ['worker']}}"
    host.configure(f"[repos.shop]\nurl = {remote.url!r}\n{secret}\n", sandbox="all")


def implement(host, script, **job):
    return host.finish(script, **{"repo": "shop", "type": "implement", "max_attempts": 1, **job})


def read_everything(host):
    """Returns what a job finds in every repository and file that it is shown of the home."""
    home = shlex.quote(str(host.home.path))
    dump = "cat-file --batch-all-objects --batch"
    job = host.finish(
        f"(git {dump}; find {home} -name HEAD -execdir git --git-dir=. {dump} ';';"
        f"find {home} -type f -exec cat {{}} +) | grep -aoE '{MARKERS}' | sort -u",
        repo="shop",
    )
    assert job["state"] == "succeeded", host.log(job["id"])
    return {line for line in host.log(job["id"]).splitlines() if line.endswith("-marker")}


def checkpoint_of(job):
    return job["attempts"][-1]["evidence"]["checkpoint"]


def test_a_refused_commit_is_out_of_other_jobs_reach(host, remote):
    remote.commit({"note": "published-marker"}, branch="other")
    refused = implement(host, 'echo "$KEY refused-marker" > leak; git add leak; git commit -m leak')
    assert refused["error_kind"] == "secret_committed"
    assert read_everything(host) == {"published-marker"}
    # Nor does the executor's git fetch it for a worker that knows its id.
    implement(host, f"echo {checkpoint_of(refused)} > .git/refs/heads/thief", branch="thief")
    assert not remote.head("thief")
    again = implement(host, "! git log --all -p | grep marker", branch="thief", type="resume")
    assert "refused-marker" not in host.log(again["id"])
    own = implement(host, "git show HEAD:leak; false", branch=refused["branch"], type="resume")
    assert "refused-marker" in host.log(own["id"])


def test_large_files_and_submodules_of_other_jobs_are_out_of_reach(host, remote, make_remote):
    require("git-lfs")
    library = make_remote({"source": "library-marker"})
    remote.commit({".gitattributes": "*.bin filter=lfs -text\n"})
    git(remote.clone, "-c", "protocol.file.allow=always", "submodule", "add", library.url, "lib")
    git(remote.clone, "commit", "-m", "Add a library")
    git(remote.clone, "push", remote.url, "HEAD:main")
    failed = implement(host, "echo large-marker > a.bin; echo inner-marker > lib/new; false")
    assert read_everything(host) == {"library-marker"}
    own = implement(host, "cat a.bin lib/new; false", branch=failed["branch"], type="resume")
    assert "large-marker\ninner-marker" in host.log(own["id"])


def test_a_commit_that_was_pushed_away_stays_only_for_the_work_on_it(host, remote):
    start = remote.head("main")
    remote.commit({"dropped": "dropped-marker"})
    failed = implement(host, "touch work; false")
    remote.git("update-ref", "refs/heads/main", start)
    read_everything(host)
    host.ctl("gc")
    assert read_everything(host) == set()
    host.ctl("checkout", failed["id"], host.folder / "taken")
    assert (host.folder / "taken/dropped").read_text() == "dropped-marker"
    git(next(host.home.repos.glob("*/mirror.git")), "fsck")


@pytest.mark.parametrize("kind", ["shallow", "sha256"])
def test_work_on_an_unusual_remote_is_lent_and_survives_pruning(host, remote, tmp_path, kind):
    url = str(tmp_path / "unusual.git")
    if kind == "shallow":
        remote.commit({"second": ""})
        git(tmp_path, "clone", "--bare", "--depth=1", remote.path.as_uri(), url)
    else:
        git(tmp_path, "init", "-b", "main", "--object-format=sha256", url)
        git(url, "commit", "--allow-empty", "-m", "Start")
    failed = implement(host, "touch a; git add a; git commit -m Add; touch b; false", repo=url)
    host.ctl("gc")
    job = {"repo": url, "type": "resume", "branch": failed["branch"], "checks": ["git fsck"]}
    done = implement(host, "git log; test -e b", **job)
    assert done["state"] == "succeeded", done["error_message"]


def test_a_mirror_that_holds_everything_is_split(host, remote):
    large = b"".join(hashlib.sha256(b"%d" % number).digest() for number in range(2**14))
    remote.commit({"large": large, "note": "published-marker"})
    failed = implement(host, "echo saved-marker > work; false")
    [mirror] = host.home.repos.glob("*/mirror.git")
    git(mirror, "repack", "-a", "-d")
    (mirror / "objects/info/alternates").unlink()
    shutil.rmtree(mirror.with_name("published"))
    assert read_everything(host) == {"published-marker"}
    host.ctl("gc")
    assert sum(file.stat().st_size for file in mirror.glob("objects/*/*")) < len(large) / 10
    assert "saved-marker" in host.ctl("diff", failed["id"]).stdout
