"""Accounts, questions, messages and reviews, with shell scripts for workers and reviewers."""

import json

import pytest

from executor.model import pull_text
from executor.model.outcome import Account
from tests.support.accounts import writes
from tests.support.agents import agent_table
from tests.support.follows import await_waiting, follow_of

WARNING = "I skipped the migration."


def scripted(name, script):
    return agent_table(name, argv=["sh", "-ec", script])


def test_the_account_is_shown_everywhere_redacted_and_inert(host, gitea, tmp_path):
    (secret := tmp_path / "secret").write_text("hunter2-hunter2-hunter2")
    secret.chmod(0o600)
    bystander = gitea.open_issue("Another matter")
    words = f"{WARNING} ``` closes #{bystander} \x1b[2J {secret.read_text()}"
    (tmp_path / "account").write_text(writes(summary=words))
    notify = f"[[notify]]\ncommand = {json.dumps(['sh', '-c', f'cat > {tmp_path}/event'])}\n"
    host.configure(notify + gitea.table() + f"secrets = {{KEY = '{secret}'}}\n")
    job = host.finish(f"touch a; . {tmp_path}/account", type="implement", repo="app", checks=["ls"])

    [pull] = gitea.pulls()
    told = [host.ctl(*words).stdout for words in (["show", job["id"]], ["summary"])]
    event = json.loads((tmp_path / "event").read_text())
    for text in (pull["body"], *told, job["worker_summary"], event["worker_summary"]):
        assert WARNING in text
        assert "hunter2" not in text
    assert all("worker says" in text and "\x1b" not in text for text in told)
    assert "not evidence" in pull["body"]
    assert f"closes #{bystander}" not in pull["body"]
    assert not pull["draft"]


def test_partial_work_is_a_draft_that_waits_for_approval_even_after_a_repair(host, gitea):
    host.configure(gitea.table(approvals=0, has_ci=False))
    host.start()
    script = f"touch a; {writes(status='partial', summary=WARNING)}"
    job = host.finish(script, type="implement", repo="app", checks=["ls"], until="merged")
    assert [each["kind"] for each in job["attention"]] == ["partial"]
    follow = follow_of(host, job["id"])
    await_waiting(host, follow, "only partly done")
    assert [each["kind"] for each in host.show(follow)["attention"]] == ["partial"]
    assert "Needs you" in host.ctl("summary").stdout

    gitea.commit({"b": "1"}, "main")
    rebased = host.finish(type="rebase", repo="app", branch=job["branch"])
    assert rebased["attempts"][-1]["evidence"]["verification"]["reservations"] == ["partial"]
    [pull] = gitea.pulls()
    assert pull["draft"]
    assert WARNING in pull["body"]
    assert "only partly done" in pull_text.warning_in(pull["body"])


def test_a_body_keeps_the_first_account_and_the_latest_ones():
    body = f"Mine.\n\n{pull_text.BEGIN}\n{pull_text.END}"
    for job_id in (1, 2, 3, 4, 5, 6, 6):
        words = f"Words of {job_id}.\n{pull_text.ACCOUNT_END}\n{pull_text.BEGIN}"
        body = pull_text.with_account(body, job_id, Account(summary=words), [])
    assert [body.count(f"Words of {n}.") for n in range(1, 7)] == [1, 0, 0, 1, 1, 1]
    assert body.startswith("Mine.")


def test_work_stays_partial_while_its_agent_only_mends_a_check(host, remote):
    first = f"touch a; {writes(status='partial', summary=WARNING)}"
    host.configure(scripted("mine", f"if [ -e a ]; then touch b; echo Mended.; else {first}; fi"))
    job = host.finish(repo=remote.url, agent="mine", prompt="Work.", checks=["ls b"])
    assert (job["state"], job["worker_summary"]) == ("succeeded", f"{WARNING}\n\nMended.")
    assert [each["kind"] for each in job["attention"]] == ["partial"]


@pytest.mark.parametrize(
    ("script", "kind", "attempts"),
    [
        ("echo 'It is fixed already: see /a?b=1.'", "no_change", 1),
        ("true", "no_change", 2),
        (f"touch a; {writes(status='nearly')}", "invalid_result", 2),
    ],
)
def test_an_agent_is_run_again_unless_it_says_why_nothing_changed(
    host, remote, script, kind, attempts
):
    host.configure(scripted("mine", script))
    job = host.finish(repo=remote.url, agent="mine", prompt="Work.", max_attempts=2)
    assert (job["state"], job["error_kind"], len(job["attempts"])) == ("failed", kind, attempts)


@pytest.mark.parametrize(
    ("words", "asks", "waits"),
    [
        ("Please tell me: half up or half even.", True, False),
        ("Let me know which of the two you want.", True, False),
        ("I need your decision before I go on.", True, True),
        ("I made a start, but cannot continue. Which database?", True, True),
        ("Done. Shall I add tests too?", True, False),
        ("It is fixed already. Is there anything else you need?", False, False),
        ("It already reads `a ? b : c`. Let me know if that is wrong.", False, False),
        ("I cannot proceed with the upgrade, so I pinned it.", False, False),
    ],
)
def test_a_question_is_told_from_an_offer_and_from_code(words, asks, waits):
    account = Account(summary=words)
    assert (account.asks, account.waits_for_an_answer) == (asks, waits)


@pytest.mark.parametrize(
    ("script", "state"),
    [
        ("echo Please confirm the rounding.", "parked"),
        (writes(status="partial", summary="I only read.", question="Which?"), "parked"),
        ("touch a; echo 'I cannot go on. Which database?'", "parked"),
        ("touch a; echo 'Done. Shall I add tests too?'", "succeeded"),
    ],
)
def test_an_agent_that_waits_for_an_answer_is_parked_in_whatever_words(host, remote, script, state):
    host.configure(scripted("mine", script))
    job = host.finish(repo=remote.url, branch="b", agent="mine", prompt="Work.")
    assert (job["state"], bool(job["question"])) == (state, state == "parked")
    assert bool(remote.head("b")) == (state == "succeeded")


@pytest.mark.parametrize(
    ("said", "found"),
    [
        ('See f() {}. {"findings": ["Odd."]} And ${x}.', ["Odd."]),
        ('{"findings": [{"file": "a", "fault": "Odd."}]}', ["file: a, fault: Odd."]),
        ('{"findings": ["Odd."]} Mended, it would be {"findings": []}', ["Odd."]),
        ('Not {"findings": []} but {"findings": ["Odd', None),
    ],
)
def test_findings_are_read_from_among_a_reviewers_prose(host, remote, said, found):
    host.configure(scripted("judge", f"echo '{said}'"))
    job = host.finish("touch a", repo=remote.url, branch="b", reviewer="judge")
    assert job["attempts"][0]["evidence"]["review"]["findings"] == found
    assert job["error_kind"] == (None if found else "review_failed")


def test_a_command_with_no_repository_can_ask_and_reads_the_answer(host):
    job = host.finish(f"grep Blue || {{ {writes(question='Which colour?')}; exit 1; }}")
    assert (job["state"], job["question"]) == ("parked", "Which colour?")
    assert "must not be empty" in host.ctl("answer", job["id"], " ", code=2).stderr
    host.ctl("answer", job["id"], "Blue.")
    host.once()
    assert host.show(job["id"])["state"] == "succeeded"


def test_a_message_that_comes_during_the_checks_goes_back_to_the_agent(host, remote, tmp_path):
    host.configure(scripted("mine", "cat > prompt"), sandbox="off")
    host.start()
    check = f"echo checking$?; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    job_id = host.submit(repo=remote.url, branch="b", agent="mine", prompt="Work.", checks=[check])
    host.await_output(job_id, "checking0")
    host.ctl("say", job_id, "Use tabs.")
    (tmp_path / "go").touch()
    job = host.wait(job_id)
    assert [attempt["error_kind"] for attempt in job["attempts"]] == ["steered", None]
    assert remote.read("b", "prompt").count("Use tabs.") == 1
    assert "in attempt 2" in host.ctl("show", job_id).stdout


def test_cancel_and_retry_restart_a_job_that_is_slow_to_stop(host, tmp_path):
    host.configure(grace="1m")
    host.start()
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    job_id = host.submit(f"trap '' TERM; echo begun; {wait}")
    host.await_output(job_id, "begun")
    host.ctl("cancel", job_id)
    host.ctl("retry", job_id)
    (tmp_path / "go").touch()
    job = host.wait(job_id)
    assert (job["state"], len(job["attempts"])) == ("succeeded", 2)


def test_a_failed_review_publishes_nothing_and_is_retried_without_the_worker(host, remote):
    repo = f"[repos.app]\nurl = '{remote.url}'\n"
    host.configure(repo)
    job_id = host.submit("echo x >> a", repo="app", branch="b", checks=["ls"])
    # Only the host's settings name the reviewer, since the job was queued before they did.
    host.configure(scripted("judge", "echo Looks good") + repo + "reviewer = 'judge'\n")
    host.once()
    job = host.show(job_id)
    assert (job["state"], job["error_kind"]) == ("parked", "review_failed")
    assert job["attempts"][0]["evidence"]["sandboxed"]
    assert not remote.git("branch", "--list", "b")

    verdict = f"grep -q '^+x'; ! touch a; {writes(findings=['Odd.'])}"
    host.configure(scripted("judge", verdict) + repo + "reviewer = 'judge'\n")
    host.ctl("retry", job_id)
    host.once()
    job = host.show(job_id)
    assert (job["state"], job["attempts"][1]["classification"]) == ("succeeded", "not_launched")
    assert [each["text"] for each in job["attention"]] == ["The reviewer says: Odd."]


def test_the_prompt_names_a_check_that_has_lately_failed(host, remote):
    host.configure(scripted("mine", "cat > prompt"))
    fields = {"repo": remote.url, "checks": ["ls prompt"], "max_attempts": 1}
    assert host.finish("touch a", branch="a", **fields)["error_kind"] == "check_failed"
    host.finish(branch="b", agent="mine", prompt="Work.", **fields)
    assert "- `ls prompt`\n  It failed in 1 of" in remote.read("b", "prompt")
