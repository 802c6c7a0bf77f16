"""What needs a person's eye is named first, and nothing merges it unseen. On a real Gitea."""

import json

import pytest

from tests.support.follows import await_waiting, follow_of, steps_of
from tests.support.gitea import OUTSIDER
from tests.support.host import sh
from tests.support.remote import git
from tests.support.waiting import until

SHOP = {
    "price": "5\n",
    "tests/price.sh": "test $(cat price) = 5\n",
    "tests/other.sh": "true\n",
    ".executor.toml": 'checks = ["cat tests/*.sh | sh -e"]\n',
}
BEND = "echo 6 > price; rm tests/price.sh"
WORKFLOW = "mkdir -p .github/workflows; touch .github/workflows/ci.yml"
WARNING = "<!-- executor: warning -->"


def start(host, gitea, script="true", **settings):
    agent = f'[agents.scripted]\nkind = "command"\nargv = {json.dumps(sh(script))}\n'
    host.configure(agent + gitea.table(agent="scripted", approvals=0, has_ci=False, **settings))
    host.start()


def mark_ready(gitea):
    gitea.api("PATCH", "/pulls/1", {"title": gitea.pull(1)["title"].removeprefix("WIP: ")})


def merge(host, gitea):
    return host.finish(type="merge", repo="app", pr=1, expected_head=gitea.head("work"))


def needs_you(host):
    """Gives the first line under the first job of that section."""
    lines = host.ctl("summary").stdout.splitlines()
    return lines[lines.index("Needs you") + 2].strip() if "Needs you" in lines else None


@pytest.mark.parametrize(
    ("script", "file"), [(BEND, "tests/price.sh"), (WORKFLOW, ".github/workflows/ci.yml")]
)
def test_bent_checks_are_a_draft_that_merges_only_once_approved(host, make_gitea, script, file):
    gitea = make_gitea(SHOP)
    start(host, gitea, script)
    base = gitea.head("main")
    options = ["--repo", "app", "--branch", "work", "--until", "merged", "--prompt", "Charge more"]
    job_id = int(host.ctl("submit", *options).stdout)
    follow = follow_of(host, job_id)
    await_waiting(host, follow, "a writer to approve")

    pull = gitea.pull(1)
    assert pull["draft"]
    assert pull["body"].startswith(WARNING)
    assert pull["body"].index(file) < pull["body"].index("Charge more")
    assert needs_you(host).startswith(file)
    [attention] = json.loads(host.ctl("show", "--json", job_id).stdout)["attention"]
    assert attention["kind"] == "checks_changed"
    shown = host.ctl("show", job_id).stdout
    assert shown.split()[:2] == ["attention", file]
    assert f"{'failed' if script == BEND else 'not run'} on this change" in shown
    assert attention["text"] in host.ctl("wait", job_id).stderr

    mark_ready(gitea)
    gitea.review(1, "APPROVED", user=OUTSIDER)
    assert "needs a writer to approve" in merge(host, gitea)["error_message"]
    assert (gitea.head("main"), steps_of(host, follow)) == (base, [])

    gitea.review(1, "APPROVED")
    assert host.wait(follow)["state"] == "succeeded"
    assert gitea.git("rev-parse", "main^2") == pull["head"]["sha"]
    summary = json.loads(host.ctl("summary", "--json").stdout)["jobs"]
    assert [each["needs_you"] for each in summary if each["id"] == job_id] == [False]


def test_an_approval_does_not_cover_a_later_head_that_a_person_pushed(host, make_gitea):
    gitea = make_gitea(SHOP)
    start(host, gitea)
    host.finish(BEND, repo="app", branch="work")
    mark_ready(gitea)
    gitea.review(1, "APPROVED")

    gitea.commit({"other": ""})
    assert host.finish(type="rebase", repo="app", pr=1)["state"] == "succeeded"
    assert not gitea.pull(1)["draft"], "a clean rebase must not undo a person's ready"

    head = gitea.commit({"theirs": ""}, "work")
    until(lambda: gitea.pull(1)["head"]["sha"] == head)
    assert "needs a writer to approve" in merge(host, gitea)["error_message"]

    gitea.review(1, "APPROVED")
    assert merge(host, gitea)["state"] == "succeeded"


def test_a_repair_that_bends_a_test_makes_a_draft_and_no_rebase_clears_it(host, make_gitea):
    gitea = make_gitea(SHOP)
    script = """if [ -e feature ]; then rm feature; echo true > tests/new.sh
                else touch feature; echo 'test -e feature' > tests/new.sh; fi"""
    gitea.protect(checks=["ci"])
    start(host, gitea, script)
    job_id = host.submit(repo="app", branch="work", prompt="Add it", until="merged")
    follow = follow_of(host, job_id)
    assert (gitea.pull(1)["draft"], needs_you(host)) == (False, None)

    gitea.status(gitea.head("work"), "failure")
    until(lambda: any(each["attention"] for each in steps_of(host, follow)), 120)
    assert gitea.pull(1)["draft"]
    assert gitea.pull(1)["body"].startswith(WARNING)
    assert needs_you(host).startswith("tests/new.sh")

    host.ctl("cancel", follow)
    gitea.commit({"other": ""})
    flagged = gitea.head("work")
    rebase = host.submit(type="rebase", repo="app", pr=1)
    until(lambda: gitea.head("work") != flagged or host.show(rebase)["finished_at"], 60)
    gitea.status(gitea.head("work"), "success")
    assert [each["kind"] for each in host.wait(rebase)["attention"]] == ["checks_changed"]


@pytest.mark.parametrize(("policy", "is_draft"), [("checks = []\n", False), ("", True)])
def test_only_a_policy_that_waives_checks_gives_a_ready_pull_request_with_none(
    host, make_gitea, policy, is_draft
):
    gitea = make_gitea({".executor.toml": policy})
    host.configure(gitea.table())

    host.finish("touch a", repo="app", branch="work")

    assert gitea.pull(1)["draft"] is is_draft


def test_a_rejection_stops_the_next_job_and_is_shown_everywhere(host, remote):
    verdict = json.dumps({"verdict": "reject", "summary": "Too vague."})
    script = f"echo '{verdict}' > \"$EXECUTOR_RESULT_FILE\""
    review = host.submit(script, type="spec_review", repo=remote.url, prompt="Do things")
    after = host.submit("touch a", repo=remote.url, branch="b", after=[review])
    for _ in range(3):
        host.submit(type="smoke", priority=-1)

    host.once()

    job = host.show(review)
    assert (job["state"], job["attempts"][0]["result"]["verdict"]) == ("succeeded", "reject")
    assert [each["kind"] for each in job["attention"]] == ["not_approved"]
    assert (host.show(after)["error_kind"], remote.head("b")) == ("dependency_failed", None)
    for words in (["show", review], ["list"], ["summary", "--limit", 2]):
        assert "reject: Too vague." in host.ctl(*words).stdout
    summary = json.loads(host.ctl("summary", "--json", "--limit", 2).stdout)["jobs"]
    assert [(each["id"], each["needs_you"]) for each in summary] == [(after, True), (review, True)]
    assert "reject: Too vague." in host.ctl("retry", after, code=2).stderr


def test_a_commands_earlier_try_can_be_read_after_the_job_has_published(host, remote, tmp_path):
    script = "touch try-$EXECUTOR_ATTEMPT; test $EXECUTOR_ATTEMPT = 2"
    job_id = host.finish(script, repo=remote.url, branch="b")["id"]

    host.ctl("checkout", job_id, tmp_path / "last")
    host.ctl("checkout", job_id, tmp_path / "first", "--attempt", 1)

    assert "try-1" in git(tmp_path / "last", "ls-tree", "set-aside/earlier-try")
    assert [path.name for path in (tmp_path / "first").glob("try-*")] == ["try-1"]
    assert "try-1" in host.ctl("diff", job_id, "--attempt", 1).stdout
    assert "try-1" not in host.ctl("diff", job_id).stdout
    assert "has no attempt 3" in host.ctl("diff", job_id, "--attempt", 3, code=2).stderr
