"""The real `gh` judges the same pull requests on the stand-in. We never merge where it won't."""

from types import SimpleNamespace

import pytest

from executor.config.home import Home
from executor.config.settings import MergeMethod, RepoSettings
from executor.forge import open_forge
from executor.model.errors import AttemptError
from executor.phases.forge import read_standing
from tests.support.github import GitHubWorld
from tests.support.github_state import Rules

GREEN = {"build": "success"}
# The jobs of one workflow, the base's rules, what else happens, and whether gh and we would merge.
CASES = {
    "green": (GREEN, {"checks": ["build"]}, None, True, True),
    "skipped by its condition": (GREEN | {"docs": "skipped"}, {}, None, True, True),
    "required, from another app": (GREEN, {"checks": ["lint"]}, "third party", True, True),
    "no checks": ({}, {}, None, False, False),
    "running": ({"build": None}, {}, None, False, False),
    "red but not required": (GREEN | {"x": "failure"}, {"checks": ["build"]}, None, False, False),
    "red in another app": (GREEN, {}, "red third party", False, False),
    "red before a skipped one": (
        {"build": "failure", "test": "skipped"}, {"checks": ["test"]}, None, False, False),
    "required and absent": (GREEN, {"checks": ["test"]}, None, False, False),
    "two approvals wanted": (GREEN, {"approvals": 2}, None, False, False),
    "code owner wanted": (GREEN, {"code_owner": "second"}, None, False, False),
    "behind": (GREEN, {"checks": ["build"], "strict": True}, "base moves", False, False),
    "workflow queued": ({}, {}, "queued", True, False),
    "workflow broken": ({}, {}, "broken", True, False),
    "an app requests changes": (GREEN, {}, "app objects", True, False),
}  # fmt: skip


@pytest.fixture
def world(tmp_path):
    with GitHubWorld(tmp_path / "world") as world:
        yield world


def arrange(world, jobs, rules, event):
    head = world.push("work", {"file": "new\n"})
    number = world.open_pull("work")
    world.review(number, "approved")
    world.repository.protections["main"] = Rules(**rules)
    for name, conclusion in jobs.items():
        world.post_check_run(head, name, conclusion, workflow_run=1)
    if event in ("queued", "broken"):
        world.post_status(head, "quick", "success")
        conclusion = "startup_failure" if event == "broken" else None
        world.act("add_workflow_run", head, 2, conclusion=conclusion)
    elif event == "base moves":
        world.push("main", {"other": ""})
    elif event == "app objects":
        world.review(number, "changes_requested", by="scanner[bot]")
    elif event:
        world.post_check_run(head, "lint", "failure" if "red" in event else "success")
    return number


def we_merge(world, number, kind, home, monkeypatch):
    """Takes the steps of a merge job with an administrator's token, and then undoes the merge."""
    repo = RepoSettings(**world.settings | {"forge_token_file": world.token_file("admin", kind)})
    forge = open_forge(repo, Home(home))
    monkeypatch.setattr("executor.phases.forge.require_forge", lambda attempt: forge)
    attempt = SimpleNamespace(repo=repo, claim=SimpleNamespace(published=[]))
    base, _ = world.head("main"), forge.pull(number)
    standing = read_standing(attempt, forge.pull(number), ())
    if standing.ci.state != "passed" or standing.hindrance(approvals=1):
        return False
    try:
        forge.merge(number, standing.pull.head, MergeMethod.MERGE)
    except AttemptError:
        return False
    world.remote.git("update-ref", "refs/heads/main", base)
    pull = world.repository.pulls[number]
    pull.closed_at_head = pull.merge_commit = None
    return True


@pytest.mark.parametrize("case", CASES)
def test_we_never_merge_where_gh_refuses(world, case, tmp_path, monkeypatch):
    *setting, gh_should, we_should = CASES[case]
    number = arrange(world, *setting)
    for kind in ("classic", "fine-grained"):
        assert we_merge(world, number, kind, tmp_path / "home", monkeypatch) is we_should, kind

    checks = world.gh("pr", "checks", number)
    verdict = world.gh("pr", "merge", number, "--merge") if checks.ok else checks
    assert verdict.ok is gh_should, verdict.said
    assert bool(world.repository.pulls[number].merge_commit) is gh_should
    assert gh_should or not we_should


def test_the_adapter_alone_refuses_what_an_administrator_could_force(world, connect):
    number = arrange(world, GREEN, {"approvals": 2}, None)
    forge = connect(forge_token_file=world.token_file("admin"))
    with pytest.raises(AttemptError, match="blocked"):
        forge.merge(number, world.head("work"), MergeMethod.MERGE)
    assert world.gh("pr", "merge", number, "--merge", "--admin").ok
