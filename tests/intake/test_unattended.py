"""Issues and orders go through the installed commands, with nothing but `run --once`."""

import os
import random
import re
import signal
from collections import Counter
from contextlib import ExitStack

import pytest

from executor.agents.state import AgentState
from tests.support.server import Server
from tests.support.trackers import AGENT, FailingFront
from tests.support.waiting import until

ISSUES = int(os.environ.get("INTAKE_ISSUES", 3))
KILLS = int(os.environ.get("INTAKE_KILLS", 3))
only_github = pytest.mark.parametrize("site", ["github"], indirect=True)


def jobs(host):
    with host.queue() as queue:
        return queue.jobs()


@pytest.mark.timeout(1200)
def test_a_night_of_labelled_issues(site, host):
    host.configure(site.tables())
    plain = [site.labelled_issue(f"Plain {n}", by="outsider") for n in range(ISSUES - 2)]
    unclear, impossible = site.labelled_issue("Unclear"), site.labelled_issue("Impossible")
    site.comment(plain[0], "A CORRECTION")
    site.comment(plain[0], "A STRANGER'S WISH", by="outsider")

    assert "intake" not in host.once().stderr

    pulls = site.pulls()
    assert set(pulls) == {f"executor/{number}" for number in plain}
    for number in plain:
        link = rf"\*\*Pull request:\*\* http\S+/{pulls[f'executor/{number}']}, which passed"
        assert re.search(link, site.said(number))
    prompt = site.remote.read(f"executor/{plain[0]}", f"prompt-{plain[0]}")
    assert ("A CORRECTION" in prompt, "STRANGER" in prompt, "Queued" in prompt) == (
        True,
        False,
        False,
    )
    failure = site.said(impossible)
    assert "**Failed** (`check_failed`)" in failure and "What failed: whole" in failure
    assert "A-LINE-OF-THE-LOG" not in failure and "executor home" not in failure
    assert "> Which way should it round?" in site.said(unclear)

    site.comment(unclear, "Round half even, says A STRANGER.", by="outsider")
    host.once()
    assert "**Question**" in site.said(unclear)
    site.comment(
        unclear,
        "".join(f"> {line}\n" for line in site.said(unclear).splitlines()) + "\nRound half even.",
    )
    host.once()

    assert "**Pull request:**" in site.said(unclear)
    assert "STRANGER" not in site.remote.read(f"executor/{unclear}", f"prompt-{unclear}")
    assert [each.job.issue for each in jobs(host)] == [*plain, unclear, impossible]


def test_a_writers_orders_are_verified_commits_with_replies_and_a_strangers_are_nothing(site, host):
    host.configure(site.tables(forge_token_file=site.token_of_the_writer()))
    issue = site.labelled_issue("Plain")
    host.once()
    [(branch, pull)] = site.pulls().items()
    site.comment(pull, "/executor rename it to EVIL", by="outsider")
    site.in_thread(pull, f"prompt-{issue}", "/executor rename it to WORSE", by="outsider")
    site.comment(pull, "/executor rename it to X")
    site.in_thread(pull, f"prompt-{issue}", "/executor rename it to Y")

    host.once()

    assert site.remote.read(branch, "names") == "X\nY"
    prompts = site.remote.read(branch, "orders")
    assert "# The pull request" in prompts and not re.search("EVIL|WORSE", prompts)
    heads = [site.remote.git("rev-parse", branch + suffix) for suffix in ("^", "")]
    for reply, head, job in zip(site.ours(pull), heads, jobs(host)[1:], strict=True):
        assert f"**Done** in {head}, which passed the checks" in reply
        assert "> Renamed it in .../names for @\u2060writer." in reply
        assert job.attempts[-1].outcome.evidence.verification.tested_head == head

    site.let_time_pass()
    site.comment(pull, "/executor merge")
    until(lambda: host.once() and "**Merged.**" in "".join(site.ours(pull)), 120, "the merge")
    assert site.remote.read("main", "names") == "X\nY"
    assert len(site.ours(pull)) == 3


def test_an_order_in_a_review_is_done_once_and_without_a_strangers_description(site, host):
    host.configure(site.tables())
    site.remote.commit({"a": "a\n"}, "feature")
    pull = site.open_described_pull("feature", "A STRANGER'S WISH", "outsider")
    site.request_changes(pull, "/executor rename it to X", [("a", 1, "/executor rename it to Y")])
    repair = host.submit(type="remediate", repo="app", pr=pull)  # As a `follow` would.

    host.once()

    assert host.show(repair)["error_kind"] == "nothing_to_repair"
    assert sorted(site.remote.read("feature", "names").split()) == ["X", "Y"]
    assert "STRANGER" not in site.remote.read("feature", "orders")


@only_github
def test_a_follow_waits_for_an_order_and_takes_its_head_to_the_merge(site, host):
    wait = (
        "case $task in *to\\ X*) echo working; until test -e go; do sleep 0.05; done; rm go;; esac"
    )
    script = AGENT.replace("say()", f"{wait}\nsay()", 1)
    host.configure(site.tables('until = "merged"\ninterval = 0.5', script), heartbeat=0.2)
    issue = site.labelled_issue("Plain")
    host.start()
    until(lambda: "waits for approval" in "".join(site.ours(issue)), 90, "the follow")
    [pull] = site.pulls().values()

    site.comment(pull, "/executor rename it to X")
    until(lambda: "**Running**" in "".join(site.ours(pull)), 90, "the repair")
    host.await_output(3, "working")
    site.comment(pull, "/executor rename it to Y")
    until(lambda: "**Queued** as job 4" in "".join(site.ours(pull)), 90, "the second order")
    until(lambda: host.show(2)["waiting_for"] == "job 3", 90, "the follow to wait")
    next(host.home.path.glob("**/prompt-1")).with_name("go").touch()
    assert host.wait(4, 90)["state"] == "succeeded"
    site.comment(pull, "/executor merge")

    until(lambda: "**Merged.**" in site.said(issue), 90, "the merge")
    assert site.remote.read("main", "names") == "X\nY"
    assert [each.job.type for each in jobs(host)][:5] == [
        "implement",
        "follow",
        "revise",
        "revise",
        "merge",
    ]


def test_max_open_pulls_and_the_daily_cap_keep_issues_queued(site, host):
    host.configure(site.tables(max_open_pulls=1))
    first, second, third = (site.labelled_issue("Plain") for _ in range(3))

    host.once()

    assert list(site.pulls()) == [f"executor/{first}"]
    assert [len(each.attempts) for each in jobs(host)] == [1, 0, 0]
    assert "waits for room among the open pull requests" in site.said(second)

    site.close_pull(site.pulls()[f"executor/{first}"])
    host.once()
    assert [each.state for each in jobs(host)] == ["succeeded", "succeeded", "queued"]

    AgentState(host.home, "mine").add_spending(1)
    host.configure(site.tables(agent="max_daily_cost = 1", max_open_pulls=5))
    host.once()
    assert "**Queued** as job 3." in site.said(third) and "room" not in site.said(third)


@pytest.mark.timeout(3600)
def test_two_hosts_that_are_killed_and_a_forge_that_fails_lose_and_repeat_nothing(
    site, make_host, tmp_path
):
    dice, issues, ordered = random.Random(KILLS), [], {}
    with ExitStack() as stack:
        server = stack.enter_context(Server(tmp_path / "server"))
        front = stack.enter_context(FailingFront(site))
        hosts = [make_host(), make_host()]
        tables = site.tables("interval = 0.5", forge_url=front.forge_url)
        for host in hosts:
            reach = {"queue": server.url, "token": server.token("host")}
            host.configure(tables, slots=1, heartbeat=0.3, lease=10, **reach)
            stack.callback(host.close)
            host.start()
        front.fail_at_random(0.1)

        for round in range(KILLS):
            issues.append(site.labelled_issue("Plain"))
            site.remote.commit({"a": f"{round}\n"}, branch := f"feature-{round}")
            ordered[branch] = pull = site.open_pull(branch)
            site.comment(pull, f"/executor rename it to {pull}")
            # The kill falls some requests into a poll or a publication.
            moment = len(front.requests) + dice.randrange(1, 60)
            until(lambda: len(front.requests) >= moment, 120, "requests")  # noqa: B023
            victim = dice.choice(hosts)
            victim.supervisors[-1].send_signal(signal.SIGKILL)
            victim.supervisors[-1].wait()
            until(lambda: victim.start().poll() is None, 120, "a restart")  # noqa: B023

        def is_all_told():
            return all(
                words in "".join(site.ours(number))
                for numbers, words in [
                    (issues, "**Pull request:**"),
                    (ordered.values(), "**Done**"),
                ]
                for number in numbers
            )

        until(is_all_told, 240 + 20 * KILLS, "every answer")
        done = jobs(hosts[0])

    assert front.mishaps
    assert Counter((each.job.origin.number, each.state) for each in done) == {
        (number, "succeeded"): 1 for number in [*issues, *ordered.values()]
    }
    assert {len(site.ours(number)) for number in [*issues, *ordered.values()]} == {1}
    assert set(site.pulls()) == {*ordered, *(f"executor/{number}" for number in issues)}
    for branch, pull in ordered.items():
        # A worker that is resumed may write its line again.
        assert set(site.remote.read(branch, "names").split()) == {str(pull)}
        assert f"**Done** in {site.remote.git('rev-parse', branch)}" in site.said(pull)
