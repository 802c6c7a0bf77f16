"""What a job's pages read of logs, patches and artifacts. No browser is needed to see it."""

import html
import os
import random
import re
from contextlib import closing

import pytest

from executor.config.home import Home
from executor.model.errors import ErrorKind
from executor.model.exchange import LogPiece
from executor.model.outcome import CUT
from executor.queue.store import logs
from executor.queue.store.opening import open_store
from executor.server.dashboard import activity
from executor.server.dashboard.diffs import Diff
from executor.server.dashboard.log_windows import Log, Reach, Window
from tests.dashboard.conftest import Visitor
from tests.queue.cast import FakeHost, failure, job
from tests.support.remote import git
from tests.support.server import Server

ALL = Reach(size=2**20, lines=10**6)


def words(page):
    assert page.status_code == 200, page.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page.text)).split())


def logged(store, data, outcome=None):
    """A job whose host has sent this log, in pieces."""
    [job_id] = store.submit([job(max_attempts=1)])
    claim = (host := FakeHost(store, "token/a")).claim()
    for at in range(0, len(data), 50_000):
        host.exchange(logs=[LogPiece(lease=claim.lease, offset=at, data=data[at : at + 50_000])])
    host.report(claim, outcome)
    return job_id


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_log_reads_the_same_both_ways_until_it_expires_and_then_says_so(
    database, request, tmp_path
):
    url = request.getfixturevalue("postgres").fresh_database() if database == "postgres" else None
    log = "".join(f"ligne n° {number}\n" for number in range(5000)) + "é" * 70_001 + "\n\n\nend"
    with Server(tmp_path, url) as server, closing(open_store(server.settings)) as store:
        visitor, job_id = Visitor(server, server.token("read")), logged(store, log.encode())
        address = f"/jobs/{job_id}/attempts/1"

        def parts(first, way):
            links = [first]
            while links:
                page = visitor.get(links[0]).text
                shown = re.search(r'(?s)<pre id="log".*?>(.*?)</pre>', page)[1]
                yield re.sub(r"</?span.*?>", "", shown)
                links = re.findall(rf'href="([^"]*)" rel="{way}"', page)

        assert "".join(parts(f"{address}/log?start=0", "next")) == log
        assert "".join(reversed([*parts(f"{address}/log", "prev")])) == log
        assert visitor.get(f"{address}/log.txt").content == log.encode()
        for path in ("log?start=999999999", "log?at=999999999", "log?until=0", "activity", "diff"):
            assert visitor.get(f"{address}/{path}").status_code == 200, path
        for path in ("artifacts/1", "artifacts/0", "diff.patch", "diff?file=1"):
            assert visitor.get(f"{address}/{path}").status_code == 404, path
        for path in ("/jobs/abc", f"/jobs/{job_id}?attempt=2", f"/jobs/{job_id}/attempts/2/log"):
            assert visitor.get(path).status_code == 404, path

        silent = logged(store, b"")
        with store.transaction(write=True) as tx:
            logs.expire(tx, 0)
        for path in (f"/jobs/{job_id}", f"{address}/log", f"{address}/activity"):
            assert "This log has expired. Logs are kept for 14d" in words(visitor.get(path))
        assert visitor.get(f"{address}/log.txt").status_code == 404
        assert "Nothing is logged." in words(visitor.get(f"/jobs/{silent}"))


def test_windows_join_up_in_either_direction_whatever_the_lines(host):
    dice = random.Random(20)
    with host.queue() as store:
        for _ in range(20):
            data = "".join(dice.choices("a€é😀\n", [5, 3, 3, 3, dice.random() * 4], k=300)).encode()
            [attempt] = store.get(logged(store, data)).attempts
            log, reach = Log(store, host.home, attempt), Reach(dice.randint(8, 60), 3)
            forwards, backwards = [log.after(0, reach)], [log.before(None, reach)]
            while forwards[-1].is_behind:
                forwards.append(log.after(forwards[-1].end, reach))
            while backwards[0].start:
                backwards.insert(0, log.before(backwards[0].start, reach))
            for windows in (forwards, backwards):
                assert "".join(each.data.decode() for each in windows) == data.decode()
                assert max(len(each.data) for each in windows) <= reach.size
                assert max(each.data.count(b"\n") for each in windows) <= reach.lines


def test_a_followed_log_gives_the_same_entries_as_one_that_is_read_whole():
    def call(id):
        return f'{{"type":"acp.call","id":"{id}","name":"run","summary":"do {id}"}}\n'

    def result(id):
        return f'{{"type":"acp.result","id":"{id}","failed":false,"output":"did {id}"}}\n'

    parts = ["one\ntwo\n", call("a"), call("b"), result("a"), "[executor] x\n", result("b"), "3\n4"]
    log = "".join(parts).encode()
    seen, resume = {}, 0
    for size in range(len(log) + 1):
        found = activity.activity_in(Window(log[resume:size], resume, size), is_running=True)
        seen, resume = seen | {entry.id: entry for entry in found.entries}, found.resume
    whole = activity.activity_in(Window(log, 0, len(log)), is_running=False).entries
    assert list(seen.values()) == whole
    assert [each.ending.text for each in whole if each.ending] == ["did a", "did b"]


def test_a_patch_is_read_as_git_means_it(remote):
    odd = 'a "b" c/é\n'
    body = "".join(f"line {number}\n" for number in range(50))
    before = {"q.sql": "-- old\n++ x\ndiff --git a/z b/z\n", "old name": body, "gone": "x\n"}
    remote.commit(before | {"long": body.upper()})
    after = {"q.sql": "++ x\n++ new\n@@ -1 +1 @@", "old name": None, "new name": body, odd: ""}
    remote.commit(after | {"gone": None, "blob": b"\0", "long": body.upper().replace("4", "")}, "b")
    diff = Diff(os.fsencode(git(remote.path, "diff", "-M", "main", "b") + "\n"))

    files = {file.path: file for file in map(diff.file, diff.matching(""))}
    assert {path: (f.added, f.removed, f.remarks) for path, f in files.items()} == {
        odd: (0, 0, ["new"]),
        "blob": (0, 0, ["new", "binary"]),
        "gone": (0, 1, ["deleted"]),
        "long": (14, 14, []),
        "new name": (0, 0, []),
        "q.sql": (2, 2, []),
    }
    assert files["new name"].former_path == "old name"
    assert diff.matching("C/É") == [files[odd].number]
    assert [(n.kind, n.text, n.old, n.new) for n in files["q.sql"].excerpt(0, ALL).lines[1:-1]] == [
        ("del", "-- old", 1, None),
        ("same", "++ x", 2, 1),
        ("del", "diff --git a/z b/z", 3, None),
        ("add", "++ new", None, 2),
        ("add", "@@ -1 +1 @@", None, 3),
    ]
    pages = [files["long"].excerpt(0, Reach(2**20, 1))]
    while pages[-1].more:
        pages.append(files["long"].excerpt(pages[-1].more, Reach(2**20, 1)))
    paged, whole = [page.lines[0] for page in pages], files["long"].excerpt(0, ALL).lines
    assert [(n.text, n.old, n.new) for n in paged] == [(n.text, n.old, n.new) for n in whole]
    assert next(line.changed for line in whole if line.text == "LINE 14") == (6, 7)
    cut = Diff(f"diff --git a/x b/x\n@@ -0,0 +1,9 @@\n+1\n{CUT}".encode())
    assert (cut.is_cut, cut.file(1).excerpt(0, ALL).lines[-1].text) == (True, "1")


def test_every_file_of_a_large_diff_is_reached_and_hides_nothing(server, host, remote):
    worker = r"""for n in $(seq 101 220); do seq 900 > f$n; done
        printf '\ta = \033]; hidden()\r-b\342\200\256\n' > z; echo x > "$EXECUTOR_ARTIFACTS/a" """
    job_id = host.finish(worker, type="implement", repo=remote.url)["id"]
    visitor, address = Visitor(server, server.token("read")), f"/jobs/{job_id}/attempts/1/diff"

    assert "121 files +108,001 \u22120, as attempt 1 published" in words(
        visitor.get(f"/jobs/{job_id}")
    )
    pages = [visitor.get(address, params={"skip": skip}).text for skip in (0, 50, 100)]
    assert re.findall(r"<code>(f\d+)</code>", "".join(pages)) == [f"f{n}" for n in range(101, 221)]
    assert "+900" in words(visitor.get(address, params={"file": 120}))
    hidden = r"+ a = \x1b]; hidden()\r-b\u202e"
    assert hidden in words(visitor.get(address, params={"path": "Z"}))
    whole = git(remote.path, "diff", "main", host.show(job_id)["branch"])
    assert visitor.get(f"{address}.patch").content == f"{whole}\n".encode()

    host.configure(keep_logs="1ms")
    host.ctl("gc")
    page = words(visitor.get(f"/jobs/{job_id}"))
    assert "This log has expired" in page
    assert "The queue holds only the start of this patch" in page
    assert "Artifacts a expired" in page


def test_a_patch_that_is_not_utf8_is_downloaded_as_it_is(server, host, remote):
    job = host.finish(r"printf 'caf\351\n' > menu", type="implement", repo=remote.url)
    visitor = Visitor(server, server.token("read"))
    assert visitor.get(f"/jobs/{job['id']}/attempts/1/diff.patch").content.endswith(b"+caf\xe9\n")


def test_a_name_in_a_report_opens_no_file_of_the_servers(server, host):
    home = Home(server.settings.home)
    (home.artifacts / "1.1").mkdir(parents=True)
    (home.artifacts / "1.1/link").symlink_to(host.config)
    names = ["../../queue.db", str(host.config), "link"]
    with host.queue() as store:
        job_id = logged(store, b"", failure(ErrorKind.WORKER_FAILED, artifacts=names))
    visitor = Visitor(server, server.token("read"))
    for number in (1, 2, 3):
        assert visitor.get(f"/jobs/{job_id}/attempts/1/artifacts/{number}").status_code == 404
