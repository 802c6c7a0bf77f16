"""Approvals, the merge train and stacks, on a real Gitea."""

from tests.support.follows import LIBRARY, assert_merged, await_waiting, follow_of, steps_of
from tests.support.gitea import BOT
from tests.support.waiting import until

JOB = {"type": "implement", "repo": "app", "checks": ["true"], "until": "merged"}


def types_of(host, follow):
    return [step["type"] for step in steps_of(host, follow)]


def test_where_branches_must_be_up_to_date_each_is_rebased_once_on_one_approval(host, gitea):
    gitea.protect(approvals=1, block_on_outdated_branch=True)
    host.configure(gitea.table(has_ci=False, follow_interval=1))
    host.start()
    follows = [follow_of(host, job) for job in [host.submit(f"touch {n}", **JOB) for n in "abc"]]
    for number in (1, 2, 3):
        gitea.review(number, "APPROVED")
    for follow in follows:
        assert_merged(host, follow)

    assert gitea.files("main") == {"README", "a", "b", "c"}
    assert sorted(types_of(host, follow).count("rebase") for follow in follows) == [0, 1, 1]


def test_an_approval_lapses_with_a_repair_and_a_lone_user_approves_by_comment(host, gitea):
    host.configure(gitea.table(follow_interval=0.5))
    host.start()
    follow = follow_of(host, host.submit("echo more >> a", branch="work", **JOB))
    first = gitea.head("work")
    gitea.review(1, "APPROVED")
    gitea.comment(1, "/executor merge", user=BOT)
    gitea.status(first, "failure")
    until(lambda: gitea.head("work") != first, 120)
    gitea.status(head := gitea.head("work"), "success")
    await_waiting(host, follow, f"approval of {head[:12]}")
    assert "`/executor merge`" in host.show(follow)["waiting_for"]
    _, _, section, line, *_, command = host.ctl("summary").stdout.splitlines()
    assert (section, command.strip()) == ("Ready to review", "$ executor-ctl diff 1")
    assert line.startswith("1  in review  app")

    gitea.comment(1, "/executor merge", user=BOT)  # The token's own user, and the author.
    assert_merged(host, follow)
    assert gitea.git("rev-parse", "main^2") == head


def test_what_the_base_still_wants_is_waited_for_until_the_patience_ends(host, gitea):
    gitea.protect(approvals=2)
    host.configure(gitea.table(has_ci=False, follow_interval=0.5))
    host.start()
    follow = follow_of(host, host.submit("touch a", **JOB))
    gitea.review(1, "APPROVED")
    await_waiting(host, follow, "2 approving review(s), which main requires")
    assert types_of(host, follow) == []

    # Gitea tells of this rule only when it is asked to merge.
    rule = {"required_approvals": 1, "block_on_official_review_requests": True}
    gitea.api("POST", "/pulls/1/requested_reviewers", {"reviewers": ["owner"]})
    gitea.api("PATCH", "/branch_protections/main", rule)
    await_waiting(host, follow, "the merge to be allowed")
    gitea.review(1, "APPROVED", user="owner")
    assert_merged(host, follow)


def test_a_stack_merges_though_the_branch_below_is_squashed_and_deleted(host, gitea):
    host.configure(gitea.table(merge_method="squash", follow_interval=0.5))
    host.start()
    # Its two commits, squashed, leave neither to be recognised by its patch.
    twice = "echo 1 > a; git add a; git commit -qm One; echo 2 > a"
    lower = host.submit(twice, branch="lower", **JOB | {"until": None})
    follow = follow_of(host, host.submit("echo 3 > a", after=[lower], stack=True, **JOB))
    branch = gitea.pull(2)["head"]["ref"]
    gitea.status(first := gitea.head(branch), "success")
    gitea.review(2, "APPROVED")
    gitea.merge(1, "squash")
    gitea.api("DELETE", "/branches/lower")

    until(lambda: gitea.head(branch) != first or host.show(follow)["finished_at"], 120)
    await_waiting(host, follow, "CI to report")
    gitea.status(gitea.head(branch), "success")
    assert_merged(host, follow)
    assert (gitea.read("main", "a"), types_of(host, follow)) == ("3", ["rebase", "merge"])
    late = host.finish("touch b", after=[lower], stack=True, **JOB | {"until": None})
    assert (late["error_message"], gitea.pull(3)["base"]["ref"]) == (None, "main")


def test_a_merge_by_hand_takes_its_turn_and_waits_for_a_red_base_to_be_mended(host, make_gitea):
    gitea = make_gitea(LIBRARY)
    host.configure(gitea.table(has_ci=False))
    gitea.commit({"b": ""}, "work")
    gitea.open_pull("work")
    gitea.commit({"uses/none": ""})
    job = host.finish(type="merge", repo="app", pr=1)
    assert job["error_kind"] == "base_red"
    assert job["attempts"][0]["result"]["waiting_for"] == "its turn to merge into main"
    assert job["attempts"][-1]["evidence"]["sandboxed"]

    gitea.commit({"uses/none": None})
    host.ctl("retry", job["id"])
    host.start()
    assert_merged(host, job["id"])
