import importlib
import json
import os
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

from tests.support import disk
from tests.support.faketime import WallClock
from tests.support.host import BIN
from tests.support.programs import require, unavailable

ROOT = Path(__file__).parents[2]
ENV = {"PATH": f"{BIN}:{os.environ['PATH']}", "PYTHONPATH": f"{ROOT / 'scripts'}:{ROOT}"}
EMPTIED = "README:d41d8cd98f00b204e9800998ecf8427e"


def short_run(folder):
    """Runs enough faults to deal each kind once, and returns what was seen."""
    if not disk.is_available():
        unavailable("root, a loop device and mkfs.ext4")
    require("bwrap")
    require("redis-server")
    with WallClock():
        pass
    options = ["--jobs", "40", "--faults", "17", "--power-cuts", "2", "--seed", "2"]
    argv = [sys.executable, "-m", "chaotic", *options, "--keep", folder]
    done = subprocess.run(argv, env=ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for fault in ("2 power cut", "restart in place\n", "clock step forward", "clock step back"):
        assert fault in done.stdout
    seen = json.loads((folder / "seen.json").read_text())
    for name in ("accepted", "acknowledged", "jobs"):
        seen[name] = {int(job_id): value for job_id, value in seen[name].items()}
    seen["journals"] = {int(n): list(map(tuple, lines)) for n, lines in seen["journals"].items()}
    return seen


def test_a_short_chaos_run_breaks_no_promise_and_the_checker_would_notice(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    checker = importlib.import_module("chaotic.checker")
    seen = short_run(tmp_path / "run")
    assert len(seen["jobs"]) == 40
    by_role = {job["key"].partition("-")[0]: job for job in seen["jobs"].values()}
    job, single = by_role["serving"], by_role["single"]["id"]
    assert job["attempts"][-1]["evidence"]["sandboxed"]
    n, branch, last = job["id"], job["branch"], job["attempts"][-1]["number"]
    head = seen["pushes"][branch][-1]

    def push_unverified(s):
        s.pushes[branch].insert(0, "0" * 40)
        s.trees["0" * 40] = s.trees[head]

    def lose_an_edit_that_the_queue_had(s):
        s.journals[n].append((last, "edit", "gone"))
        s.cuts[:] = [[job | {"attempts": [{"number": last, "evidence": {"checkpoint": head}}]}]]

    def drop(s, start):
        s.trees[head] = [file for file in s.trees[head] if not file.startswith(start)]

    harms = {
        "jobs lost or wrongly ended": [lambda s: s.jobs[n].update(state="parked")],
        "acknowledged results lost": [lambda s: s.acknowledged.update({n: job | {"attempts": []}})],
        "results that are untrue": [lambda s: s.journals[n].append((99, "start", ""))],
        "two live workers for one job": [lambda s: s.journals[n].append((2, "overlap", "service"))],
        "one-shot commands run again": [
            lambda s: s.journals.update({single: [(1, "start", ""), (2, "start", "")]})
        ],
        "services shared": [lambda s: s.journals[n].append((1, "shared", "2"))],
        "unverified commits on the remote": [push_unverified],
        "published trees that are not the worker's": [
            lambda s: s.trees[head].append("obsolete:executable"),
            lambda s: drop(s, "deep/"),
            lambda s: s.journals[n].append((99, "tree", "a:later-workers")),
        ],
        "published files that no worker wrote": [
            lambda s: s.trees[head].append(EMPTIED),
            lambda s: drop(s, "untouched:"),
        ],
        "edits lost": [
            lambda s: s.journals[n].append((99, "edit", "gone")),
            lose_an_edit_that_the_queue_had,
        ],
        "processes left": [lambda s: s.processes.append("sleep 600")],
        "crashes of the supervisor": [lambda s: s.crashes.append(1)],
        "restarts refused for good": [lambda s: s.refused_restarts.append(2)],
    }
    assert harms.keys() == checker.CHECKS.keys()
    for promise, ways in harms.items():
        for harm in ways:
            harmed = checker.Observation(**deepcopy(seen))
            harm(harmed)
            assert checker.check(harmed)[promise], promise


def test_the_checker_loads_no_code_of_the_executors():
    script = "import sys, chaotic.checker; sys.exit('executor' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], env=ENV).returncode == 0
