"""Running one of a job's programs: its setup, its worker, a fix or a check."""

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from executor.attempt.attempt import Attempt
from executor.attempt.log import Tail
from executor.attempt.secrets import for_phase, read_secrets
from executor.config.settings import SecretPhase
from executor.model.errors import AttemptError, ErrorKind
from executor.process.child import Child, Command, Sink
from executor.process.clock import NEVER, now
from executor.process.sweep import sweep
from executor.process.tree import ProcessId

OUTPUT_TAIL = 4000
NO_INPUT = Path(os.devnull)


@dataclass(frozen=True)
class Program:
    argv: Sequence[str]
    stdin: Path | None  # None is a pipe.
    stdout: Sink
    stderr: Sink | None = None  # None joins stdout.
    env: Mapping[str, str] = field(default_factory=dict)  # For this program alone.
    home: Path | None = None  # The job's own, for a worker in a sandbox.
    needs: Sequence[str] = ()  # Programs of the host's that a sandbox must show.


def secrets_for(attempt: Attempt, phase: SecretPhase, *, on_base: bool = False) -> dict[str, str]:
    declared = attempt.settings.repo(attempt.job.repo).secrets if attempt.job.repo else {}
    return read_secrets(attempt.secrets, for_phase(declared, phase, on_base=on_base))


@dataclass(frozen=True)
class Ended:
    exit_code: int | None
    timed_out: bool
    output_tail: str

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    def __str__(self) -> str:
        return "ran out of time" if self.timed_out else describe_exit(self.exit_code)


def describe_exit(code: int | None) -> str:
    if code is None:
        return "could not be killed"
    if code >= 0:
        return f"exited with status {code}"
    return f"died of signal {-code} ({signal.strsignal(-code)})"


@contextmanager
def running(attempt: Attempt, program: Program) -> Iterator[Child]:
    """However the block ends, the program and all that it started are swept."""
    sweep_own_helpers(attempt)
    with _start(attempt, program) as child:
        try:
            if process := ProcessId.of(child.pid):
                attempt.own([process])
            yield child
        finally:
            cleanup = sweep(attempt.scope, after=child)
            attempt.log.end_streams()
            attempt.evidence.cleanup = attempt.evidence.cleanup.then(cleanup)
    if cleanup.killed:
        attempt.log.note(f"ended {cleanup.killed} leftover process{'es' * (cleanup.killed > 1)}")
    if cleanup.survivors:
        raise AttemptError(ErrorKind.SURVIVORS, f"{cleanup.survivors} outlived SIGKILL.")


def _start(attempt: Attempt, program: Program) -> Child:
    def command(surroundings: Mapping[str, str]) -> Command:
        env = attempt.environment(program.env, surroundings)
        return Command(
            argv=program.argv, cwd=attempt.cwd, env=env, stdin=program.stdin, cgroup=attempt.cgroup
        )

    if not attempt.confinement.active:
        return Child(attempt.scope, command({}), program.stdout, program.stderr)
    from executor.sandbox.child import ConfinedChild

    sandbox, variables = attempt.confinement.plan(attempt.cwd, program.home, program.needs)
    outputs = program.stdout, program.stderr
    return ConfinedChild(attempt.scope, command(variables), sandbox, attempt.marks, *outputs)


def run_shell(
    attempt: Attempt,
    heading: str,
    script: str,
    timeout: float | None = None,
    env: Mapping[str, str] = {},
) -> Ended:
    attempt.log.note(f"{heading}: {script}")
    tail = Tail(OUTPUT_TAIL)
    program = Program(["/bin/sh", "-c", script], NO_INPUT, attempt.log.stream(tail), env=env)
    with running(attempt, program) as child:
        child.wait(now() + timeout if timeout else NEVER)
    attempt.scope.raise_if_interrupted()
    ended = Ended(child.exit_code, child.timed_out, str(tail))
    if not ended.ok:
        attempt.log.note(f"{heading} {ended}")
    return ended


def sweep_own_helpers(attempt: Attempt) -> None:
    """What git left, such as a credential cache, is not counted against the job."""
    if (cleanup := sweep(attempt.scope)).survivors:
        attempt.evidence.cleanup = attempt.evidence.cleanup.then(cleanup)
