"""What needs CI that the forge runs itself, so GitHub on loopback."""

import pytest

from tests.support.github import GitHubWorld

ON = {"repo": "app", "pr": 1}


@pytest.fixture
def github(tmp_path, host):
    with GitHubWorld(tmp_path / "github") as world:
        world.push("work", {"work": ""})
        world.open_pull("work")
        host.configure(world.table())
        yield world


def test_ci_fix_gets_the_redacted_end_of_a_log_and_keeps_its_claims_over_a_retry(host, github):
    log = "the start\n" + "noise\n" * 50_000 + "using token-of-executor\nthe cause\n"
    github.post_check_run(github.head("work"), "unit", "failure", workflow_run=1, log=log)
    # The first push is declined once the work is verified, so the retry has only to publish.
    github.remote.hook("pre-receive", "rm hooks/pre-receive; exit 1")
    claim = '{"checks": [{"name": "unit", "outcome": "fixed"}]}'
    script = f"cat > prompt; echo '{claim}' > \"$EXECUTOR_RESULT_FILE\""

    job_id = host.finish(script, type="ci_fix", **ON)["id"]
    host.ctl("retry", job_id)
    host.once()

    first, second = host.show(job_id)["attempts"]
    assert first["error_kind"] == "push_rejected"
    assert (second["error_kind"], second["classification"]) == (None, "not_launched")
    assert second["result"] == first["result"] and second["result"]["claims_complete"]
    prompt = github.remote.read("work", "prompt")
    assert "the cause\n```" in prompt and "the start" not in prompt
    assert "token-of-executor" not in prompt


def test_reruns_are_bounded_for_a_head_across_jobs_and_a_refusal_uses_none_up(host, github):
    def rerun(**job):
        return host.finish(type="ci_rerun", **ON, **job)["attempts"][-1]

    def fail(head):
        for run in github.repository.check_runs.values():
            run |= {"status": "completed", "conclusion": "failure"}
        github.post_check_run(head, "unit", "failure", workflow_run=next(github.repository.ids))

    host.start()
    head = github.head("work")
    assert rerun()["result"] == {"head": head, "rerun": [], "not_rerun": []}
    github.post_status(head, "outside", "failure")
    assert rerun()["error_kind"] == "rerun_refused"
    for _ in range(3):
        fail(head)
        assert rerun()["result"] == {"head": head, "rerun": ["unit"], "not_rerun": ["outside"]}
    fail(head)
    assert "already re-run 3 times" in rerun()["error_message"]
    assert github.calls.count("actions/re-run-workflow-failed-jobs") == 3

    fail(github.push("work", {"more": ""}))
    assert rerun(expected_head=head)["error_kind"] == "head_moved"
    assert rerun()["result"]["rerun"] == ["unit"]
