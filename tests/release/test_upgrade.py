"""Today's program opens what the release left, in SQLite and in PostgreSQL, and ends the work.

Each queue goes through `Upgrade.run` once, and every test judges one part of the outcome.
"""

from contextlib import ExitStack

import pytest

from tests.release.machines import require_release
from tests.release.upgrade import Upgrade
from tests.support import postgres
from tests.support.programs import unavailable
from tests.support.remote import git

UNTOUCHED = ("finished", "failed", "doomed", "cancelled", "opener", "rerun")


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def upgrade(request, tmp_path_factory):
    require_release()
    database = None
    if request.param == "postgres":
        if not postgres.find_programs():
            unavailable("PostgreSQL")
        postgres.shared_server().start()
        database = postgres.shared_server().fresh_database()
    with ExitStack() as stack:
        upgrade = Upgrade(tmp_path_factory.mktemp(request.param), database, stack)
        upgrade.run()
        yield upgrade


def without_new_keys(new, old):
    """Drop from `new`, at every depth, the keys that `old` does not have."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_new_keys(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_new_keys, new, old))
    return new


def assert_holds(new, old):
    assert without_new_keys(new, old) == old


def ending(job):
    """Give the job's state and the error kind of each of its attempts."""
    return job["state"], [attempt["error_kind"] for attempt in job["attempts"]]


def assert_restarted(remote, branch):
    """Check that the second attempt began afresh, with all the first's work set aside."""
    found = remote.read(branch, "found").splitlines()
    assert found == ["First part", "README", "committed", "untracked"]
    assert remote.changed(branch) == {"found"}


def test_the_release_left_a_job_in_every_state(upgrade):
    states = {name: upgrade.old(name)["state"] for name in upgrade.ids}

    assert states == {
        **dict.fromkeys(["finished", "opener"], "succeeded"),
        **dict.fromkeys(["failed", "doomed", "checkpointed", "rerun"], "failed"),
        **dict.fromkeys(["undelivered", "killed"], "running"),
        **dict.fromkeys(["follow", "repair", "watcher", "first", "second", "third"], "queued"),
        "cancelled": "cancelled",
        "parked": "parked",
    }


def test_every_job_shows_every_value_that_the_release_showed(upgrade):
    for name in upgrade.ids:
        old = dict(upgrade.old(name))
        if name in ("follow", "watcher", "repair", "first"):
            # This changes with the clock, as a sleep ends or the crashed host counts as gone.
            del old["waiting_for"]
        assert_holds(upgrade.at_opening.jobs[name], old)


def test_later_work_changes_no_ended_job(upgrade):
    for name in UNTOUCHED:
        assert_holds(upgrade.new(name), upgrade.old(name))


def test_later_work_changes_no_ended_attempt(upgrade):
    for name in upgrade.ids:
        ended = [attempt for attempt in upgrade.old(name)["attempts"] if attempt["finished_at"]]
        assert_holds(upgrade.new(name)["attempts"][: len(ended)], ended)


def test_logs_read_the_same(upgrade):
    logs = upgrade.by_release.logs

    assert "naïve\n" in logs["finished"]
    assert "broken\n" in logs["failed"]
    assert "feature\n" in logs["opener"]
    assert "out of quota\n" in logs["repair"]
    assert upgrade.at_opening.logs == logs
    assert upgrade.log("repair") == logs["repair"], "a later attempt must leave it alone"


def test_the_logs_of_crashed_attempts_are_kept(upgrade):
    assert "sent\n" in upgrade.log("undelivered")
    assert "half done\n" in upgrade.log("killed")


def test_diffs_read_the_same(upgrade):
    diffs = upgrade.by_release.diffs

    assert "+naïve\n" in diffs["finished"]["diff"]
    for part in ("+++ b/committed\n", "+edited\n", "+++ b/untracked\n"):
        assert part in diffs["checkpointed"]["diff"]
    assert_holds(upgrade.at_opening.diffs, diffs)
    assert_holds(upgrade.diff("finished"), diffs["finished"])


def test_artifacts_stay_where_the_release_kept_them(upgrade):
    kept = upgrade.host.home / f"artifacts/{upgrade.ids['finished']}.1/coverage.txt"

    assert kept.read_text() == "97%\n"


def test_an_undelivered_report_is_accepted_once_with_no_second_run(upgrade):
    job = upgrade.new("undelivered")

    assert ending(job) == ("succeeded", [None])
    evidence = job["attempts"][0]["evidence"]
    assert evidence["verification"]["verdict"] == "passed"
    assert evidence["publication"]["head"] == upgrade.pushed_unheard
    assert upgrade.plain.head("undelivered") == upgrade.pushed_unheard
    assert upgrade.runs().count("undelivered") == 1


def test_no_record_of_the_release_stays_behind(upgrade):
    assert upgrade.host.records() == []


def test_the_worker_of_a_killed_attempt_is_ended(upgrade):
    assert not upgrade.worker_survived


def test_a_killed_command_restarts_with_every_edit_set_aside_at_no_cost(upgrade):
    job = upgrade.new("killed")

    assert ending(job) == ("succeeded", ["shutdown", None])
    assert not job["attempts"][0]["charged"]
    assert_restarted(upgrade.plain, "killed")


def test_a_retried_command_restarts_with_its_checkpoint_set_aside(upgrade):
    assert ending(upgrade.new("checkpointed")) == ("succeeded", ["worker_failed", None])
    assert_restarted(upgrade.plain, "checkpointed")


def test_a_held_job_opens_its_pull_request_with_no_second_run(upgrade):
    pushed = upgrade.old("parked")["attempts"][0]["evidence"]["publication"]["head"]

    assert ending(upgrade.new("parked")) == ("succeeded", ["held", None])
    [pull] = [pull for pull in upgrade.app.pulls() if pull["head"]["ref"] == "parked"]
    assert pull["head"]["sha"] == pushed
    assert upgrade.runs().count("parked") == 1


def test_queued_jobs_run_once_each_in_the_order_of_their_chain(upgrade):
    chain = ["first", "second", "third"]

    assert [ending(upgrade.new(name)) for name in chain] == [("succeeded", [None])] * 3
    assert [name for name in upgrade.runs() if name in chain] == chain
    assert upgrade.plain.read("third", "three") == "3"


def test_a_known_key_still_gives_its_job(upgrade):
    again = upgrade.desk.submit(failed={"argv": upgrade.old("failed")["argv"]})

    assert again == {"failed": upgrade.ids["failed"]}


def test_an_agent_stays_paused_until_the_operator_ends_the_pause(upgrade):
    assert ending(upgrade.repair_while_paused) == ("queued", ["usage_limit"])
    assert "scripted is paused until" in upgrade.repair_while_paused["waiting_for"]
    assert ending(upgrade.new("repair")) == ("succeeded", ["usage_limit", None])


def test_a_follow_reaches_the_merge_without_repeating_a_step(upgrade):
    follow, app = upgrade.new("follow"), upgrade.app
    steps = [upgrade.at_end[child] for child in follow["children"]]

    assert follow["state"] == "succeeded", follow["error_message"]
    assert [step["type"] for step in steps] == ["ci_rerun", "ci_fix", "merge"]
    verified = steps[1]["attempts"][-1]["evidence"]["verification"]["tested_head"]
    assert app.git("rev-parse", "main^2") == verified
    assert (app.read("main", "feature"), app.read("main", "style")) == ("feature", "spaces")


def test_a_follow_remembers_how_long_it_has_waited(upgrade):
    slept = upgrade.old("watcher")["attempts"]
    job = upgrade.new("watcher")

    assert slept[-1]["result"]["since"] == slept[0]["result"]["since"]
    assert ending(job) == ("parked", [None] * len(slept) + ["needs_person"])
    assert "It has waited" in job["error_message"]


def test_the_mirrors_are_reused(upgrade):
    mirrors = upgrade.mirrors()

    assert len(mirrors) == len(upgrade.old_mirrors) == 3
    assert all((mirror / "made-by-the-release").exists() for mirror in mirrors)
    for commit in (upgrade.plain.head("third"), upgrade.app.git("rev-parse", "main^2")):
        kinds = [git(mirror, "cat-file", "-t", commit, check=False) for mirror in mirrors]
        assert kinds.count("commit") == 1


def test_tokens_are_listed_the_same(upgrade):
    roles = {token["name"]: token["role"] for token in upgrade.tokens_by_release}

    assert_holds(roles, {"host-client": "host", "submit-client": "submit", "read-client": "read"})
    assert_holds(upgrade.tokens(), upgrade.tokens_by_release)


def test_each_token_may_do_what_its_role_allows_and_no_more(upgrade):
    job_id = upgrade.ids["finished"]
    commands = {
        "show": ["executor-ctl", "show", job_id],
        "logs": ["executor-ctl", "logs", job_id],
        "submit": ["executor-ctl", "submit", "--requires", "no-host-has-this", "--", "true"],
        "run": ["executor", "run", "--once"],
    }

    def allowed(role):
        ends = {name: upgrade.clients[role].run(*c, code=None) for name, c in commands.items()}
        refusals = [done.stderr for done in ends.values() if done.returncode]
        assert all(f"role is {role}" in refusal for refusal in refusals), refusals
        return {name for name, done in ends.items() if not done.returncode}

    assert allowed("host") == {"show", "run"}
    assert allowed("submit") == {"show", "logs", "submit"}
    assert allowed("read") == {"show", "logs"}


def test_a_revoked_token_stays_refused(upgrade):
    done = upgrade.revoked.ctl("list", code=None)

    assert done.returncode != 0
    assert "revoked" in done.stderr
