"""This module runs one of a job's programs: its setup, its worker, a fix or a check.

The code for sandboxes, gateways and services is imported where it is used. The supervisor has
loaded it by then, but only if a job could need it.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from executor.agents.guard.launcher import code_paths, ensure_launcher, runtime_paths
from executor.attempt.attempt import Attempt
from executor.attempt.log import Tail
from executor.model.errors import AttemptError, ErrorKind
from executor.process import environment
from executor.process.child import Child, Command, Sink, describe_exit
from executor.process.clock import NEVER, now
from executor.process.sweep import sweep
from executor.process.tree import ProcessId
from executor.sandbox.plan import Code, Needs, Place, Plan, Role, plan_program
from executor.secrets.known import read_secrets

if TYPE_CHECKING:
    from executor.attempt.services import Services
    from executor.gateway.handle import Gateway
    from executor.gateway.service import Service

OUTPUT_TAIL = 4000
NO_INPUT = Path(os.devnull)


class Program(Struct, frozen=True, kw_only=True):
    """Describes a program to run. The fields from `home` on matter only in a sandbox."""

    role: Role
    code: Code = Code.WORKER
    argv: Sequence[str]
    stdin: Path | None  # None is a pipe.
    stdout: Sink
    stderr: Sink | None = None  # None joins stdout.
    env: Mapping[str, str] = field(default_factory=dict)  # For this program alone.
    service: "Service | None" = None  # A port for this program alone. See `gateway/__init__.py`.
    home: Path | None = None  # The job's own, for a worker.
    programs: Sequence[str] = ()  # Of the host, which it starts.
    visible: Sequence[Path] = ()  # Of the host, which it reads.
    read_only: Sequence[Path] = ()  # In the attempt's scratch folder, or its worktree.
    links: Mapping[Path, Path] = field(default_factory=dict)  # Their targets, by path.
    reaches: Sequence[str] = ()  # URLs that the operator has named for it. They may be private.
    on_refused: Callable[[str], object] = lambda target: None  # Told what it may not reach.


class Ended(Struct, frozen=True):
    """Says how a shell command ended."""

    exit_code: int | None
    timed_out: bool
    output_tail: str
    refused: Sequence[str] = ()  # What the gateway did not let it reach.

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    def __str__(self) -> str:
        return "ran out of time" if self.timed_out else describe_exit(self.exit_code)


@contextmanager
def running(
    attempt: Attempt, place: Place, program: Program, until: float = NEVER
) -> Iterator[Child]:
    """Starts a program, once its services are ready. They are not waited for past `until`.

    However the block ends, the program, its services and all that they started are swept.
    """
    sweep_own_helpers(attempt)
    plan = _plan(attempt, place, program)
    with _services(attempt, place, program) as beside, ExitStack() as network:
        if gateway := _gateway(attempt, place, program, plan):
            network.callback(gateway.close)
        with _start(attempt, place, program, plan, gateway, beside) as child:
            try:
                if process := ProcessId.of(child.pid):
                    attempt.journal.saw_processes([process])
                if beside:
                    optional = place.may_mend_services and program.role is Role.WORKER
                    beside.start(child, until, shares_ports=plan.shares_ports, optional=optional)
                yield child
            finally:
                if beside:
                    beside.release(child)
                network.close()  # The gateway is our child too, and no leftover of the job's.
                cleanup = sweep(attempt.scope, after=child)
                cleanup = beside.swept(cleanup) if beside else cleanup
                attempt.log.end_streams()
                attempt.journal.saw_cleanup(cleanup)
    if cleanup.killed:
        noun = "process" if cleanup.killed == 1 else "processes"
        attempt.log.note(f"ended {cleanup.killed} leftover {noun}")
    if cleanup.survivors:
        raise AttemptError(ErrorKind.SURVIVORS, f"{cleanup.survivors} outlived SIGKILL.")
    if gateway and gateway.failure:
        raise gateway.failure
    if beside and beside.failure:
        attempt.scope.raise_if_interrupted()
        raise beside.failure


def run_shell(
    attempt: Attempt,
    place: Place,
    role: Role,
    script: str,
    *,
    code: Code = Code.WORKER,
    timeout: float | None = None,
    until: float = NEVER,
    heading: str | None = None,
) -> Ended:
    """Runs a shell command under a heading in the log, for `timeout` and no later than `until`."""
    heading, tail = heading or role.name.lower(), Tail(OUTPUT_TAIL)
    attempt.log.note(f"{heading}: {script}")
    argv, output = ["/bin/sh", "-c", script], attempt.log.stream(tail)
    refused: list[str] = []
    program = Program(
        role=role, code=code, argv=argv, stdin=NO_INPUT, stdout=output, on_refused=refused.append
    )
    with running(attempt, place, program, until) as child:
        child.wait(min(until, now() + (timeout or NEVER)))
    attempt.scope.raise_if_interrupted()
    ended = Ended(child.exit_code, child.timed_out, str(tail), refused)
    if not ended.ok:
        attempt.log.note(f"{heading} {ended}")
    return ended


def sweep_own_helpers(attempt: Attempt) -> None:
    """Ends what our own git left, such as a credential cache, without counting it as the job's."""
    if (cleanup := sweep(attempt.scope)).survivors:
        attempt.journal.saw_cleanup(cleanup)


def keep_artifacts(attempt: Attempt) -> None:
    """Moves what the programs so far have left in `$EXECUTOR_ARTIFACTS` into the home."""
    try:
        kept, dropped = attempt.scratch.keep_artifacts(attempt.secrets)
    except OSError as error:
        attempt.log.note(f"artifacts could not be kept: {error}")
        return
    attempt.journal.saw_paths(artifacts=kept)
    if dropped:
        attempt.log.note(f"{dropped} artifacts were not kept: links, or over the limits")


def _plan(attempt: Attempt, place: Place, program: Program) -> Plan:
    needs = _needs(attempt, place, program) if attempt.sandboxed else None
    return plan_program(
        program.role,
        program.code,
        place,
        needs,
        attempt.settings,
        attempt.repo,
        attempt.scratch.root,
    )


def _services(
    attempt: Attempt, place: Place, program: Program
) -> AbstractContextManager["Services | None"]:
    if not (wanted := place.services_for(program.role)):
        return nullcontext()
    from executor.attempt.services import Services

    return closing(Services(attempt, wanted, place.cwd))


def _gateway(attempt: Attempt, place: Place, program: Program, plan: Plan) -> "Gateway | None":
    if not (plan.network or program.service):
        return None
    from executor.attempt.network import open_gateway

    return open_gateway(attempt, place, program, plan.network)


def _start(
    attempt: Attempt,
    place: Place,
    program: Program,
    plan: Plan,
    gateway: "Gateway | None",
    beside: "Services | None",
) -> Child:
    sandbox, env = plan.sandbox, _environment(attempt, place, program, plan)
    if gateway:
        sandbox, env = gateway.furnish(sandbox, env, place.cwd)
    command = Command(
        argv=program.argv,
        cwd=place.cwd,
        env=env,
        stdin=program.stdin,
        cgroup=attempt.cgroup,
    )
    if beside:
        command = beside.wrap(command, withheld=program.env)
    outputs = program.stdout, program.stderr
    if sandbox:
        from executor.sandbox.child import ConfinedChild

        return ConfinedChild(attempt.scope, command, sandbox, attempt.marks, *outputs, gateway)
    return Child(attempt.scope, command, *outputs)


def _needs(attempt: Attempt, place: Place, program: Program) -> Needs:
    scratch = attempt.scratch
    prompt = [] if program.role is Role.SETUP else [scratch.prompt]
    kept = [scratch.services] if place.services_for(program.role) else []
    return Needs(
        home=program.home or scratch.home,
        programs=program.programs,
        visible=[*runtime_paths(), *program.visible],
        read_only=[ensure_launcher(attempt.home), *code_paths(), *prompt, *program.read_only],
        writable=[*kept, scratch.outputs],
        links=program.links,
    )


def _environment(attempt: Attempt, place: Place, program: Program, plan: Plan) -> dict[str, str]:
    """Builds a program's environment. Our own variables come last, so a job cannot replace them."""
    lease, job, scratch = attempt.claim.lease, attempt.job, attempt.scratch
    for login in plan.logins:
        attempt.secrets.add(login)
    env = {
        **environment.from_host(attempt.settings.pass_env),
        **plan.variables,
        **job.env,
        **read_secrets(attempt.secrets, plan.secrets),
        **program.env,
        **place.variables,
        "EXECUTOR_JOB_ID": str(lease.job_id),
        "EXECUTOR_ATTEMPT": str(lease.number),
        "EXECUTOR_PROMPT_FILE": str(scratch.prompt),
        "EXECUTOR_ARTIFACTS": str(scratch.artifacts),
        "EXECUTOR_RESULT_FILE": str(scratch.result),
        "PWD": str(place.cwd),
        **attempt.marks,
    }
    if job.scope:
        env["EXECUTOR_SCOPE"] = job.scope
    return env | {"PATH": f"{ensure_launcher(attempt.home)}:{env['PATH']}"}
