"""This module writes the model's values to columns, and reads them back."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from executor.model.encoding import encode
from executor.model.evidence import Phase
from executor.model.job import Job
from executor.model.outcome import AttemptRecord, Outcome
from executor.queue.db.protocol import Row, refused_value

ATTEMPT = (
    "a.job_id, a.number, a.host_name, a.started_at, a.finished_at, a.phase, a.charged, a.outcome, "
    "a.cost"
)

decode_job = msgspec.json.Decoder(Job).decode
decode_needs = lru_cache(maxsize=4096)(msgspec.json.Decoder(frozenset[str]).decode)
_decode_outcome = msgspec.json.Decoder(Outcome).decode


def encode_job(job: Job) -> str:
    """Encodes a job exactly. Text that is not UTF-8 raises, since altering it changes the job."""
    return msgspec.json.encode(job).decode()


def encode_needs(job: Job, *more: str) -> str:
    """Returns a text that is equal for jobs that the same hosts can run, and never empty."""
    return msgspec.json.encode(sorted(job.needs.union(more))).decode()


def encode_outcome(outcome: Outcome) -> str:
    return encode(outcome).decode()


def as_stored(outcome: Outcome) -> Outcome:
    """Returns the outcome as it will be read back, with no lone surrogates.

    Refuses one that could not be read back, since that would stop every later claim of its job.
    """
    try:
        return _decode_outcome(encode(outcome))
    except msgspec.DecodeError as error:
        raise refused_value(error) from None


def possible_ids(job_ids: Iterable[int]) -> list[int]:
    """Drops the numbers that no job can have, which a driver would refuse to send."""
    return [job_id for job_id in job_ids if 0 < job_id < 2**63]


def attempt_record(row: Row) -> AttemptRecord:
    """Builds an attempt from the columns that `ATTEMPT` selects."""
    job_id, number, host, started_at, finished_at, phase, charged, encoded, cost = row
    outcome = _decode_outcome(encoded) if encoded else None
    return AttemptRecord(
        job_id=job_id,
        number=number,
        host=host,
        started_at=started_at,
        finished_at=finished_at,
        phase=Phase(phase) if phase else None,
        charged=bool(charged),
        outcome=outcome,
        cost_so_far=None if outcome and outcome.evidence.cost is not None else cost or None,
    )
