"""Two hosts merge into one base on a real Gitea. TRAIN_PULLS says how many pull requests."""

import os
from itertools import pairwise

import pytest

from tests.support.follows import LIBRARY, assert_merged, steps_of

JOB = {"type": "implement", "repo": "app", "checks": ["true"], "until": "merged"}


@pytest.mark.timeout(1200)
def test_two_hosts_merge_in_turn_and_never_break_the_base(make_gitea, fleet):
    gitea, size = make_gitea(LIBRARY), int(os.environ.get("TRAIN_PULLS", 3))
    fleet.tables = gitea.table(approvals=0, has_ci=False, follow_interval=1)
    desk, hosts = fleet.desk(), [fleet.machine(name, slots=2) for name in ("one", "two")]
    # The last two pass alone and fail together. Whichever comes second is mended by its worker.
    scripts = [f"touch defs/n{n} uses/n{n}" for n in range(size - 2)]
    mend = "if grep -q 'fails its checks' \"$EXECUTOR_PROMPT_FILE\"; then rm uses/old; touch mended"
    scripts += [f"{mend}; else {work}; fi" for work in ("touch uses/old", "rm defs/old")]
    # No follow starts before all are open, so that each is written against the same base.
    jobs = [desk.submit(script, **JOB | {"until": None}) for script in scripts]
    for host in hosts:
        host.start()
    pulls = [desk.wait(job, 600)["attempts"][-1]["evidence"]["pull"]["number"] for job in jobs]
    follows = [
        desk.submit(script, **JOB | {"type": "follow", "pr": pull})
        for script, pull in zip(scripts, pulls, strict=True)
    ]
    for follow in follows:
        assert_merged(desk, follow, 900)

    assert [pull["merged"] for pull in gitea.pulls()] == [True] * size
    for commit in gitea.git("rev-list", "--first-parent", "main").split():
        files = gitea.files(commit)
        assert {f.replace("uses/", "defs/") for f in files if f.startswith("uses/")} <= files
    steps = [step for follow in follows for step in steps_of(desk, follow)]
    [clash] = [step for step in steps if step["error_kind"]]
    other = (set(pulls[-2:]) - {clash["pr"]}).pop()
    assert f"clashes with {gitea.pull(other)['merge_commit_sha'][:12]}" in clash["error_message"]
    assert [step["type"] for step in steps if step["type"] != "merge"] == ["reconcile_overlap"]
    assert "mended" in gitea.files("main")
    runs = [each for step in steps if step["type"] == "merge" for each in step["attempts"]]
    times = sorted((each["started_at"], each["finished_at"]) for each in runs)
    assert all(one[1] <= later[0] for one, later in pairwise(times))
    assert len({each["host"] for job in follows for each in desk.show(job)["attempts"]}) == 2
