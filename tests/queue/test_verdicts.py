"""The queue acts on a review's verdict, and keeps from released hosts what they would get wrong."""

from contextlib import closing

import msgspec
import pytest

from executor.config.settings import Settings
from executor.model.advice import explained, next_command
from executor.model.errors import InputError
from executor.model.judgement import Judgement, Ruling
from executor.model.outcome import Outcome
from executor.model.records import replace
from executor.queue.db.migrate import MIGRATIONS, _apply
from executor.queue.store.opening import open_store
from tests.queue.cast import FakeHost, job, on_branch, success

REVIEW = job("spec_review", repo="app", argv=["true"])
CAUSE = "It was to run after job 1, which gave the verdict {}: Too vague."


def judged(claim, verdict):
    return replace(success(claim), judgement=Judgement(Ruling(verdict), "Too\nvague."))


@pytest.mark.parametrize("verdict", ["revise", "reject", "unheard_of"])
def test_no_job_runs_after_a_review_that_does_not_approve(queue, host, verdict):
    [review] = queue.submit([REVIEW])
    early, indirect = queue.submit([job(key="a", after=[review]), job(after_keys=["a"])])
    claim = host.claim()

    host.report(claim, judged(claim, verdict))
    [late] = queue.submit([job(after=[review])])

    assert (queue.get(review).state, queue.flagged(0)) == ("succeeded", [review])
    assert (queue.get(indirect).error_kind, host.claim_all()) == ("dependency_failed", [])
    for record in map(queue.get, (early, late)):
        assert (record.state, record.error_kind) == ("failed", "dependency_failed")
        assert record.error_message == CAUSE.format(verdict)
        assert next_command(record) == f"executor-ctl show {review}"
        with pytest.raises(InputError, match=f"verdict {verdict}: Too vague"):
            queue.retry([record.id])
    assert review not in queue.expired(0, after=0, limit=10)


def test_jobs_run_after_a_review_that_approves(queue, host):
    [review] = queue.submit([REVIEW])
    [early] = queue.submit([job(after=[review])])
    claim = host.claim()

    host.report(claim, judged(claim, "approve"))

    assert [early, *queue.submit([job(after=[review])])] == host.claim_all()
    assert queue.flagged(0) == []


def test_a_late_rejection_becomes_the_cause_of_the_jobs_that_had_failed(queue, host):
    [review] = queue.submit([job("spec_review", repo="app", argv=["true"], max_attempts=1)])
    [after] = queue.submit([job(after=[review])])
    claim = host.claim_and_vanish()

    host.report(claim, judged(claim, "reject"))

    assert queue.get(after).error_message == CAUSE.format("reject")


@pytest.mark.parametrize(("version", "expected"), [(1, Judgement(Ruling.REJECT, "No.")), (2, None)])
def test_only_a_released_outcome_has_its_verdict_read_from_its_result(version, expected):
    stored = {"result": {"verdict": "reject", "summary": "No."}, "version": version}

    assert msgspec.convert(stored, Outcome).judgement == expected


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"])
def test_the_migration_binds_the_verdicts_that_the_release_stored(backend, tmp_path, request):
    url = request.getfixturevalue("postgres").fresh_database() if backend != "sqlite" else None
    settings = Settings(home=tmp_path / "home", database=url)
    with closing(open_store(settings)) as queue:
        host = FakeHost(queue, "a")
        rejected, approved = queue.submit([REVIEW, REVIEW])
        [doomed] = queue.submit([on_branch(after=[rejected])])
        indirect, free = queue.submit([job(after=[doomed]), job(after=[approved])])
        claims = host.exchange(wanted=2).claims
        for claim, verdict in zip(claims, ("reject", "approve"), strict=True):
            outcome = success(claim)
            outcome.result = {"verdict": verdict, "summary": '"result":{"verdict":"reject"'}
            host.report(claim, outcome)
        [next_in_line] = queue.submit([on_branch()])
        with queue.transaction(write=True) as tx:  # Makes the rest as the release would have it.
            tx.change(
                "UPDATE attempts SET outcome = replace(outcome, ?, ?)", 'version":2', 'version":1'
            )
            tx.change("UPDATE jobs SET objects = 0, flagged = 0")
            tx.change("DELETE FROM migrations WHERE number = 4")
            # The columns are there already, and later migrations build on them.
            statements = (MIGRATIONS / "0004_verdicts.sql").read_text().split(";\n")
            script = tmp_path / "0004_verdicts.sql"
            script.write_text(";\n".join(each for each in statements if "ADD COLUMN" not in each))
            _apply(tx, script)

    with closing(open_store(settings)) as queue:
        [late] = queue.submit([job(after=[rejected])])

        for job_id in (doomed, late):
            assert "job 1, which gave the verdict reject" in queue.get(job_id).error_message
        assert queue.get(indirect).failed_by == doomed
        assert queue.flagged(0) == [rejected]
        assert FakeHost(queue, "a").claim_all() == [free, next_in_line]


def test_a_released_host_gets_no_job_with_a_promise_that_it_does_not_know(queue, host):
    fields = [{"allowed_paths": ["docs/"]}, {"allow_no_change": True}, {"resumable": True}]
    *newer, resumable = queue.submit([on_branch(f"b{n}", **each) for n, each in enumerate(fields)])

    assert FakeHost(queue, "old", released=True).claim_all() == [resumable]
    assert host.claim_all() == newer


@pytest.mark.parametrize("type", ["merge", "rebase", "resume", "follow"])
def test_a_released_host_gets_no_job_on_a_flagged_branch(queue, host, type):
    old, worker = FakeHost(queue, "old", released=True), {"argv": None} if type == "merge" else {}
    [opener] = queue.submit([on_branch()])
    [next_job] = queue.submit([on_branch(type=type, after=[opener], **worker)])
    outcome = success(claim := host.claim())
    outcome.evidence.verification.needs_approval = "test.sh was changed."
    host.report(claim, outcome)
    [other] = queue.submit([job()])

    assert old.claim().lease.job_id == other
    only_old = [each for each in queue.hosts() if each.name == "old"]
    assert "newer than 0.1.0" in explained(queue.get(next_job), only_old).waiting_for
    assert host.claim_all() == [next_job]
