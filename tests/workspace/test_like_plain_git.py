"""Random workers publish what plain git would have committed, or the job names the difference.

EXECUTOR_TEST_SEEDS chooses other workers: `0:500` is a range, and `17:18` repeats one.
"""

import os
import re
import subprocess
from collections import Counter

import pytest

from executor.process import files
from tests.support.programs import require
from tests.support.remote import PERSON, git
from tests.workspace.random_workers import BASE, BASE_ATTRIBUTES, KEEP, NOT_UTF_8, Worker

SEEDS = range(*map(int, os.environ.get("EXECUTOR_TEST_SEEDS", "0:60").split(":")))
VARIANTS = [("off", False), ("all", False), ("off", True), ("all", True)]
# What may be left out for each reason. A job that left out more would also agree with git.
EXCUSES = {
    "env_file": r"(.*/)?\.env(\.local|\.test|\.f+)?",
    "kept": r"(.*/)?(cache|\.yarn/cache)/(made)?",
    "nested_repository": r".*/\.git",
    "refused_name": r".{3500,}|(.*/)?(git~1|\.GIT|\.git |\.g\u200cit)(/.*)?",
    "attributes": r".*\.u16",
}


def submit(host, remote, seed, script):
    """Queues a worker. Every third fails at its end, and a retry that does nothing goes on."""
    job = {"repo": remote.url, "branch": f"seed-{seed}", "checks": ["test -e witness"]}
    if seed % 3:
        return host.submit(argv=["bash", "-c", script], max_attempts=1, **job)
    argv = ["bash", "-c", f"[ $EXECUTOR_ATTEMPT = 1 ] || exit 0\n{script}\nexit 1"]
    return host.submit(argv=argv, max_attempts=2, resumable=True, **job)


def entries(folder, tree):
    rows = (row.split("\t", 1) for row in git(folder, "ls-tree", "-rz", tree).split("\0")[:-1])
    return {path: entry for entry, path in rows}


def is_under(path, names):
    return any(f"{path}/".startswith(f"{name.rstrip('/')}/") for name in names)


def plain_git(remote, clone, script, left_out):
    """Runs the script in an ordinary clone, and returns what `git add -A` makes of the rest."""
    git(clone.parent, "clone", "-q", remote.url, clone)
    exclude = clone / ".git/info/exclude"
    exclude.write_text("\n".join(KEEP))
    setup = "mkdir -p cache .yarn/cache; touch cache/made .yarn/cache/made"
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **PERSON}
    subprocess.run(["bash", "-c", f"{setup}\n{script}"], cwd=clone, env=env, capture_output=True)
    exclude.unlink()
    for path, why in left_out.items():
        if why == "nested_repository":
            assert (clone / path).exists()
            files.remove(clone / path)
    # A gitlink with no address is of no use to anyone, so its files are published instead.
    for row in git(clone, "ls-files", "-sz").split("\0"):
        if row.startswith("160000"):
            git(clone, "update-index", "--force-remove", "--", row.split("\t", 1)[1])
    skipped = [path for path, why in left_out.items() if why != "nested_repository"]
    git(clone, "add", "-A", "--", ".", *(f":(exclude,literal){p}" for p in skipped), check=False)
    return entries(clone, git(clone, "write-tree"))


def judge(host, remote, job, script, clone):
    """Returns how the job ended, having proved that it saved and published the right tree."""
    evidence = job["attempts"][-1]["evidence"]
    assert evidence["checkpoint"], job["error_message"]
    # A report shows each byte that is not UTF-8 as a question mark.
    named = job["attempts"][0]["evidence"]["left_out"]
    left_out = {each["path"].replace("??", NOT_UTF_8): each["why"] for each in named}
    for path, why in left_out.items():
        assert re.fullmatch(EXCUSES[why], path, re.DOTALL), (why, path)
    [mirror] = host.home.repos.glob("*/mirror.git")
    saved, expected = (
        entries(mirror, evidence["checkpoint"]),
        plain_git(remote, clone, script, left_out),
    )
    assert "witness" in saved
    differences = {path for path, _ in saved.items() ^ expected.items()}
    unnamed = {p: (saved.get(p), expected.get(p)) for p in differences if not is_under(p, left_out)}
    assert not unnamed, f"saved and expected: {unnamed}"
    if {"refused_name", "attributes"} & {each["why"] for each in evidence["left_out"]}:
        assert (job["error_kind"], remote.head(job["branch"])) == ("unstorable", None)
        return "refused by name"
    assert job["state"] == "succeeded", job["error_message"]
    assert entries(remote.path, job["branch"]) == saved
    return "equal but for what is named" if set(left_out.values()) - {"kept"} else "equal"


@pytest.mark.timeout(120 + 3 * len(SEEDS))
@pytest.mark.parametrize(("sandbox", "attributes"), VARIANTS)
def test_the_published_tree_is_plain_gits_or_the_job_names_each_difference(
    host, make_remote, tmp_path, sandbox, attributes
):
    if sandbox == "all":
        require("bwrap")
    remote = make_remote(BASE)
    if attributes:
        remote.commit(BASE_ATTRIBUTES)
    host.configure(sandbox=sandbox, slots=2)
    variant = VARIANTS.index((sandbox, attributes))
    scripts = {seed: Worker(seed).script() for seed in SEEDS if seed % len(VARIANTS) == variant}
    jobs = {seed: submit(host, remote, seed, script) for seed, script in scripts.items()}

    host.once()

    endings, failures = Counter(), []
    for seed, script in scripts.items():
        clone = tmp_path / "clone"
        try:
            endings[judge(host, remote, host.show(jobs[seed]), script, clone)] += 1
        except AssertionError as error:
            failures.append(f"Seed {seed}: {error}\n{script}")
        finally:
            files.remove(clone)
    files.remove(host.home.repos)  # Pytest cannot remove paths that are too long to name.
    print(dict(endings))
    assert not failures, "\n\n".join(failures)
