import importlib
import json
import os
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

from tests.support.host import BIN
from tests.support.programs import require, unavailable

SCRIPTS = Path(__file__).parents[2] / "scripts"


def short_run(folder):
    namespace = [require("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"]).returncode:
        unavailable("user namespaces")
    options = ["--jobs", "60", "--faults", "11", "--seed", "2", "--keep", folder]
    env = {"PATH": f"{BIN}:{os.environ['PATH']}", "PYTHONPATH": str(SCRIPTS)}
    argv = [*namespace, sys.executable, "-m", "chaotic", *options]
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    seen = json.loads((folder / "seen.json").read_text())
    for name in ("accepted", "acknowledged", "jobs"):
        seen[name] = {int(job_id): value for job_id, value in seen[name].items()}
    seen["journals"] = {int(n): list(map(tuple, lines)) for n, lines in seen["journals"].items()}
    return seen


def test_a_short_chaos_run_breaks_no_promise_and_the_checker_would_notice(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    checker = importlib.import_module("chaotic.checker")
    seen = short_run(tmp_path / "run")
    assert len(seen["jobs"]) == 60
    job = next(job for job in seen["jobs"].values() if job["key"].startswith("editing"))
    n, branch = job["id"], job["branch"]
    harms = {
        "jobs lost or wrongly ended": lambda s: s.jobs[n].update(state="parked"),
        "acknowledged results lost": lambda s: s.acknowledged.update({n: job | {"attempts": []}}),
        "results that are untrue": lambda s: s.journals[n].append((99, "start", "")),
        "two live workers for one job": lambda s: s.journals[n].append((2, "overlap", "")),
        "unverified commits on the remote": lambda s: s.pushes[branch].insert(0, "0" * 40),
        "edits lost": lambda s: s.files[branch].clear(),
        "processes left": lambda s: s.processes.append("sleep 600"),
        "crashes of the supervisor": lambda s: s.crashes.append(1),
    }
    assert harms.keys() == checker.CHECKS.keys()
    for promise, harm in harms.items():
        harmed = checker.Observation(**deepcopy(seen))
        harm(harmed)
        assert checker.check(harmed)[promise], promise
