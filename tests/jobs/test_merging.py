"""`merge`, on a real Gitea."""

from tests.support.waiting import until

DEFERRED = '[[checks]]\nname = "slow"\nrun = "false"\ndefer_to_ci = true\n'


def open_pull(gitea, branch, **statuses):
    head = gitea.commit({branch: ""}, branch)
    for name, state in statuses.items():
        gitea.status(head, state, name)
    return gitea.open_pull(branch)


def causes(host, job_id):
    return [attempt["error_kind"] for attempt in host.show(job_id)["attempts"]]


def test_a_merge_waits_for_deferred_checks_and_is_harmless_to_repeat(host, make_gitea):
    gitea = make_gitea({".executor.toml": DEFERRED})
    host.configure(gitea.table(), retry_delay=0.2)
    number = open_pull(gitea, "work", ci="success")
    head, base = gitea.head("work"), gitea.head("main")
    host.start()

    job_id = host.submit(type="merge", repo="app", pr=number)
    until(lambda: "merge_not_ready" in causes(host, job_id), what="a hand-back")
    assert "slow" in host.show(job_id)["attempts"][0]["error_message"]
    assert gitea.head("main") == base
    gitea.status(head, "success", "slow")

    job = host.wait(job_id)
    assert job["state"] == "succeeded", job
    assert gitea.git("rev-parse", "main^2") == head
    result = {"head": head, "merge_commit": gitea.head("main"), "already_merged": False}
    assert job["attempts"][-1]["result"] == result
    for naming in ({"pr": number}, {"branch": "work"}):
        again = host.finish(type="merge", repo="app", expected_head=head, **naming)
        assert again["state"] == "succeeded", again
        assert again["attempts"][-1]["result"] == result | {"already_merged": True}
    other = host.finish(type="merge", repo="app", pr=number, expected_head=base)
    assert causes(host, other["id"]) == ["head_moved"]
    gitea.commit({"later": ""}, "work")
    assert host.finish(type="merge", repo="app", branch="work")["state"] == "failed"


def test_what_is_red_opposed_moved_or_retargeted_is_never_merged(host, gitea):
    host.configure(gitea.table())
    gitea.commit({}, "release")
    base = gitea.head("main")
    for branch in ("moved", "retargeted"):
        host.submit(f"touch {branch}", repo="app", branch=branch, checks=["true"])
    host.once()
    ours = {pull["head"]["ref"]: pull["number"] for pull in gitea.pulls()}
    gitea.status(gitea.head("moved"), "success")
    gitea.status(gitea.commit({"unverified": ""}, "moved"), "success")
    gitea.status(gitea.head("retargeted"), "success")
    gitea.api("PATCH", f"/pulls/{ours['retargeted']}", {"base": "release"})
    opposed = open_pull(gitea, "opposed", ci="success")
    gitea.review(opposed, "REQUEST_CHANGES", "Not yet.")
    pulls = {
        "head_moved": ours["moved"],
        "wrong_branch": ours["retargeted"],
        "merge_refused": opposed,
        "ci_failed": open_pull(gitea, "red", ci="success", lint="failure"),
    }
    jobs = {kind: host.submit(type="merge", repo="app", pr=pr) for kind, pr in pulls.items()}

    host.once()

    assert {kind: causes(host, id) for kind, id in jobs.items()} == {k: [k] for k in pulls}
    assert gitea.head("main") == base
    assert {pull["state"] for pull in gitea.pulls()} == {"open"}
