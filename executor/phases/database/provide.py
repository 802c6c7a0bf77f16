"""This module provides a PostgreSQL database and role that last for one attempt.

Their name follows from the attempt's record, so nothing more is written down to find them after a
crash. A separate program speaks to the server, so it can be ended whatever it is waiting for.
"""

import hashlib
import os
import secrets
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from executor.attempt.attempt import Attempt, Resource
from executor.attempt.record import Record
from executor.config.home import Home
from executor.config.settings import Settings
from executor.model.errors import AttemptError, ErrorKind
from executor.phases.database.messages import Answer, Create, Drop, Find, Request
from executor.process.child import Child, Command
from executor.process.clock import now

USUAL_VARIABLE = "DATABASE_URL"
NOWHERE = "postgresql://no-database-for-this-job.invalid/none"
TIMEOUT = 60.0
TIMEOUT_AFTER_STOP = 10.0
ADMIN = (sys.executable, "-P", "-m", "executor.phases.database")

Transport = Callable[[bytes], bytes]  # Asks the admin's program. It returns b"" on a timeout.


class Database(Resource):
    """Gives an attempt its database. With none configured, the usual variable leads nowhere."""

    def __init__(self, attempt: Attempt) -> None:
        self.variables = {} if USUAL_VARIABLE in attempt.job.env else {USUAL_VARIABLE: NOWHERE}
        self.paths: list[Path] = []  # Of the host: the server's socket and certificate.
        self._attempt, self._settings = attempt, attempt.repo.database
        self._name = ""

    def renew(self) -> None:
        """Makes the database anew and empty, in place of any that the attempt has used so far."""
        attempt, settings = self._attempt, self._settings
        if settings is None:
            return
        is_first, password = not self._name, secrets.token_hex(24)
        self._name = name_prefix(attempt.home) + _suffix(str(attempt.claim.lease))
        attempt.secrets.add(password)
        request = Create(settings.admin_url_file, self._name, password)
        try:
            access = _ask(request, partial(_under_scope, attempt)).access
        except ConnectionError as error:
            message = f"The job's database could not be made. {error}"
            raise AttemptError(ErrorKind.DATABASE_UNAVAILABLE, message) from error
        assert access
        if access.admin_password:
            attempt.secrets.add(access.admin_password)
        if access.admin_is_open and is_first:
            attempt.log.note(
                "the database server asks its admin for no password, so nor would a job"
            )
        self.variables[settings.variable], self.paths = access.url, list(map(Path, access.paths))

    def drop(self) -> None:
        """Drops the database. A failure here takes nothing from the job's result."""
        attempt = self._attempt
        if not (self._settings and self._name):
            return
        try:
            with attempt.scope.shielded(TIMEOUT_AFTER_STOP):
                _ask(
                    Drop(self._settings.admin_url_file, self._name), partial(_under_scope, attempt)
                )
        except (AttemptError, OSError) as error:
            attempt.log.note(f"housekeeping will drop any database {self._name}: {error}")


def drop_for(settings: Settings, record: Record) -> None:
    """Drops the database of an attempt that died, if it had got as far as making one."""
    if database := record.repo and settings.repo(record.repo).database:
        drop(database.admin_url_file, Home(settings.home), str(record.lease))


def drop(admin_url_file: str, home: Home, attempt: str) -> None:
    """Drops one attempt's database and role. Raises `ConnectionError` if that fails."""
    _ask(Drop(admin_url_file, name_prefix(home) + _suffix(attempt)), _blocking)


def attempts_with_one(admin_url_file: str, home: Home) -> list[str]:
    """Returns the attempts of this home, as JOB.NUMBER, that still have a role on the server."""
    prefix = name_prefix(home)
    names = _ask(Find(admin_url_file, prefix), _blocking).names
    return [name.removeprefix(prefix).replace("_", ".") for name in names]


def name_prefix(home: Home) -> str:
    """Returns how the names of this home's databases start.

    It depends on both the home's id and its path: hosts that share a server may have the same path,
    and a copied home has the same id.
    """
    identity = home.host_id.read_bytes() + os.fsencode(home.path.resolve())
    return f"executor_{hashlib.sha256(identity).hexdigest()[:12]}_"


def _suffix(attempt: str) -> str:
    return attempt.replace(".", "_")


def _ask(request: Request, transport: Transport) -> Answer:
    try:
        answer = msgspec.json.decode(transport(msgspec.json.encode(request)), type=Answer)
    except msgspec.DecodeError:
        answer = Answer(error=f"The server gave no answer within {TIMEOUT:.0f}s. Check on it.")
    if answer.error:
        raise ConnectionError(f"{request.admin_url_file}: {answer.error}")
    return answer


def _under_scope(attempt: Attempt, request: bytes) -> bytes:
    output = bytearray()
    command = Command(argv=ADMIN, cwd=attempt.home.path, env=os.environ | attempt.marks)
    with Child(attempt.scope, command, output.extend, attempt.log.write) as child:
        child.send(request)
        child.close_stdin()
        child.wait(now() + TIMEOUT)
    attempt.scope.raise_if_interrupted()
    return bytes(output)


def _blocking(request: bytes) -> bytes:
    try:
        return subprocess.run(ADMIN, input=request, stdout=subprocess.PIPE, timeout=TIMEOUT).stdout
    except subprocess.TimeoutExpired:
        return b""
