"""What the operator's commands cost with a short history and with a long one."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.claims import JOB, SUCCESS
from benchmarks.rig import Row, benchmark, fresh_host, interleaved, seconds
from executor.config.settings import Settings
from executor.queue.store import counters
from executor.queue.store.columns import encode_job, encode_needs, encode_outcome
from executor.queue.store.opening import open_store

ROUNDS, FEW, MANY = 7, 100, 100_000
APART = 60.0
COMMANDS = (["list"], ["status"], ["summary"], ["summary", "--since", "2400h"])


@benchmark
def history() -> Iterator[Row]:
    """Whole commands, from start to exit. The last one's span holds every job."""
    with fresh_host() as short, fresh_host() as long:
        fill_history(short.home, FEW)
        fill_history(long.home, MANY)
        with short.supervising(), long.supervising():
            for words in COMMANDS:
                runs = (partial(host.run, "executor-ctl", *words) for host in (short, long))
                few, many = interleaved(ROUNDS, *(partial(seconds, run) for run in runs))
                yield Row(
                    f"{' '.join(words)}, {MANY:,} finished jobs",
                    f"{many * 1000:.0f} ms",
                    f"{few * 1000:.0f} ms with {FEW:,}",
                    f"{many / few:.2f}x",
                )


def fill_history(home: Path, count: int, apart: float = APART) -> None:
    """Give an empty queue jobs that ended so many seconds apart, until now. A tenth failed."""
    with closing(open_store(Settings(home=home))) as store, store.transaction(write=True) as tx:
        first = tx.now - count * apart
        tx.change(
            """WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < ?)
               INSERT INTO jobs (id, state, error_kind, priority, needs, unmet, last_attempt,
                                 submitted_at, finished_at)
               SELECT id, CASE id % 10 WHEN 0 THEN 'failed' ELSE 'succeeded' END,
                      CASE id % 10 WHEN 0 THEN 'worker_failed' END, 0, ?, 0, 1,
                      ? + (id - 1) * ?, ? + id * ? FROM ids""",
            *(count, encode_needs(JOB), first, apart, first, apart),
        )
        tx.change("INSERT INTO specs (job_id, spec) SELECT id, ? FROM jobs", encode_job(JOB))
        tx.change(
            """INSERT INTO attempts (job_id, number, status, token, host_id, host_name, boot_id,
                                     charged_before, hand_backs_before, started_at, expires_at,
                                     finished_at, cost, outcome)
               SELECT id, 1, 'reported', 'token', 'bench', 'bench', 'boot', 0, 0, submitted_at,
                      finished_at, finished_at, 0.25, ? FROM jobs""",
            encode_outcome(SUCCESS),
        )
        tx.change("UPDATE job_counter SET last_id = ?, first_submitted_at = ?", count, first)
        counters.fold(tx)
