"""This module makes and drops jobs' databases. Its admin needs only CREATEROLE and CREATEDB."""

import time
from contextlib import closing
from typing import LiteralString
from urllib.parse import quote, urlencode

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import SQL, Identifier, Literal

from executor.model.errors import InputError
from executor.phases.database.messages import Access, Answer, Create, Drop, Request
from executor.secrets.files import read_secret

SHARED_WITH_JOBS = ("sslmode", "sslrootcert")
MALFORMED = (
    "It must hold one URL, as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @, / or % "
    "in the password percent-encoded."
)
CONNECT_TIMEOUT = 10
# The server would go on with a statement whose client has been killed.
STATEMENT_TIMEOUT = "50s"
POLL = 0.02
# A new database is open to every role, and no setting or trigger changes that. So this loop closes
# each one that the job makes, and ends any other job's session that got in first. It runs on the
# server, where no sweep ends it, until the role is barred from logging in or is gone.
CLOSE_NEW_DATABASES = """DO $$
DECLARE
    job oid := {role}::regrole;
    made record;
BEGIN
    WHILE EXISTS (SELECT FROM pg_roles WHERE oid = job AND rolcanlogin) LOOP
        FOR made IN SELECT oid, datname FROM pg_database WHERE datdba = job AND datacl IS NULL LOOP
            BEGIN
                EXECUTE format('REVOKE ALL ON DATABASE %I FROM PUBLIC', made.datname);
            EXCEPTION WHEN OTHERS THEN  -- The job has just dropped or altered it.
            END;
        END LOOP;
        COMMIT;
        BEGIN
            PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
                WHERE datid IN (SELECT oid FROM pg_database WHERE datdba = job)
                AND usesysid <> job AND usename ~ '^executor_[0-9a-f]+_[0-9]+_[0-9]+$';
        EXCEPTION WHEN insufficient_privilege THEN  -- That job has another admin.
        END;
        COMMIT;
        PERFORM pg_sleep(0.05);
    END LOOP;
END $$"""
# The loop must outlast its client, which neither reads a message nor answers a check.
WITHOUT_CLIENT = """SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES
    ('statement_timeout', '0'), ('transaction_timeout', '0'), ('client_min_messages', 'error'),
    ('client_connection_check_interval', '0'), ('default_transaction_isolation', 'read committed')
) AS wanted (name, value) USING (name)"""


def serve(request: Request) -> Answer:
    """Carries out a request. A failure is answered with its cause and the remedy."""
    try:
        url = read_admin_url(request.admin_url_file)
        with _connect(url) as admin:
            if isinstance(request, Create):
                return Answer(access=_create(admin, url, request.name, request.password))
            if isinstance(request, Drop):
                _drop(admin, url, request.name)
                return Answer()
            roles = "SELECT rolname FROM pg_roles WHERE rolname ~ %s"
            return Answer(names=_column(admin, roles, f"^{request.prefix}[0-9]+_[0-9]+$"))
    except InputError as error:
        return Answer(error=str(error))
    except errors.InsufficientPrivilege as error:
        return Answer(error=f"{_cause(error)}. Give the admin CREATEROLE and CREATEDB.")
    except psycopg.Error as error:
        return Answer(error=f"{_cause(error)}. Check that the server is up and the URL is right.")


def read_admin_url(file: str) -> str:
    """Returns the admin's URL. A parser's complaint would quote it, so none is passed on."""
    url = read_secret(file, "The admin's URL").strip()
    try:
        parts = conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        raise InputError(MALFORMED) from None
    # A bare @ or / would move the rest of a password into these, which errors do quote.
    spilled = any("@" in str(parts.get(key)) for key in ("host", "port", "dbname"))
    if spilled or "\n" in url or not url.startswith(("postgresql://", "postgres://")):
        raise InputError(MALFORMED)
    return url


def job_access(admin: psycopg.Connection, admin_url: str, name: str, password: str) -> Access:
    """Builds the job's URL. Of the servers that the admin's lists, it names the one reached."""
    given, host, port = conninfo_to_dict(admin_url), admin.info.host, admin.info.port
    used = admin.info.get_parameters() | given
    query = {key: str(used[key]) for key in SHARED_WITH_JOBS if key in used}
    if "hostaddr" in given:
        query["hostaddr"] = admin.info.hostaddr
    if host.startswith(("/", "@")):
        address, query = "", query | {"host": host, "port": str(port)}
    else:
        address = f"[{quote(host, safe=':')}]:{port}" if ":" in host else f"{host}:{port}"
    url = f"postgresql://{name}:{password}@{address}/{name}?{urlencode(query, quote_via=quote)}"
    return Access(
        url=url.removesuffix("?"),
        paths=[path for path in (host, query.get("sslrootcert", "")) if path.startswith("/")],
        admin_password=admin.info.password,
        admin_is_open=not (admin.pgconn.used_password or "sslcert" in given),
    )


def _create(admin: psycopg.Connection, url: str, name: str, password: str) -> Access:
    """Makes a role and its database, and proves that the role can log in.

    The role is made first and dropped last, so looking for roles finds whatever a crash left.
    """
    _drop(admin, url, name)  # A replaced queue gives out the same ids again.
    # Hashed here, so that the server's log cannot hold the password.
    hashed = admin.pgconn.encrypt_password(password.encode(), name.encode()).decode()
    with admin.transaction():
        admin.execute(
            SQL("CREATE ROLE {} LOGIN CREATEDB PASSWORD {}").format(Identifier(name), hashed)
        )
        _run(admin, "GRANT {0} TO CURRENT_USER", name)
    # Any role can connect to template1, where it could leave data or hold up the copy.
    _run(admin, "CREATE DATABASE {0} OWNER {0} TEMPLATE template0 ALLOW_CONNECTIONS false", name)
    _run(admin, "REVOKE ALL ON DATABASE {0} FROM PUBLIC", name)
    _run(admin, "ALTER DATABASE {0} ALLOW_CONNECTIONS true", name)
    access = job_access(admin, url, name, password)
    try:
        _connect(access.url).close()
    except psycopg.OperationalError as error:
        remedy = "Let new roles log in with a password, in pg_hba.conf."
        raise InputError(f"{_cause(error)}. {remedy}") from None
    _keep_new_databases_closed(url, name)
    return access


def _keep_new_databases_closed(url: str, role: str) -> None:
    with closing(_connect(url)) as session:
        session.execute(WITHOUT_CLIENT)
        session.pgconn.nonblocking = 0
        session.pgconn.send_query(SQL(CLOSE_NEW_DATABASES).format(role=role).as_bytes(session))


def _drop(admin: psycopg.Connection, url: str, name: str) -> None:
    # Held until the session ends, so this waits out a statement whose client has died.
    admin.execute("SELECT pg_advisory_lock(hashtextextended(%s, 0))", [name])
    if not _column(admin, "SELECT rolname FROM pg_roles WHERE rolname = %s", name):
        return
    _run(admin, "ALTER ROLE {0} NOLOGIN", name)
    _end_sessions(admin, name)
    _roll_back_prepared(admin, url, name)
    for database in _column(
        admin, "SELECT datname FROM pg_database WHERE datdba = %s::regrole", name
    ):
        _drop_database(admin, database)
    elsewhere = """SELECT DISTINCT datname FROM pg_shdepend JOIN pg_database d ON d.oid = dbid
        WHERE refclassid = 'pg_authid'::regclass AND refobjid = %s::regrole"""
    for database in _column(admin, elsewhere, name):
        with _connect(url, database) as there:
            _run(there, "DROP OWNED BY {0} CASCADE", name)
    _run(admin, "DROP OWNED BY {0} CASCADE", name)  # Its rights to other databases.
    _run(admin, "DROP ROLE {0}", name)


def _end_sessions(admin: psycopg.Connection, role: str) -> None:
    end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s"
    while _column(admin, end, role):
        time.sleep(POLL)


def _roll_back_prepared(admin: psycopg.Connection, url: str, role: str) -> None:
    """Ends prepared transactions. They outlive their sessions, and even stop a forced drop."""
    prepared = "SELECT database, gid FROM pg_prepared_xacts WHERE owner = %s"
    for database, gid in admin.execute(prepared, [role]).fetchall():
        with _connect(url, database) as there:
            _run(there, "SET ROLE {0}", role)
            there.execute(SQL("ROLLBACK PREPARED {}").format(Literal(gid)))


def _drop_database(admin: psycopg.Connection, name: str) -> None:
    if _column(admin, "SELECT datname FROM pg_database WHERE datname = %s AND datistemplate", name):
        _run(admin, "ALTER DATABASE {0} IS_TEMPLATE false", name)
    try:
        _run(admin, "DROP DATABASE IF EXISTS {0} WITH (FORCE)", name)
    except errors.InsufficientPrivilege:
        # FORCE refuses at once over a session that the admin may not end. This waits for it.
        _run(admin, "DROP DATABASE IF EXISTS {0}", name)


def _connect(url: str, database: str | None = None) -> psycopg.Connection:
    """Connects with a fixed search path, or a database's owner could choose what a name runs."""
    timeout = conninfo_to_dict(url).get("connect_timeout", CONNECT_TIMEOUT)
    connection = psycopg.connect(url, dbname=database, autocommit=True, connect_timeout=timeout)
    connection.execute(
        f"SET search_path = pg_catalog; SET statement_timeout = '{STATEMENT_TIMEOUT}'"
    )
    return connection


def _run(connection: psycopg.Connection, statement: LiteralString, name: str) -> None:
    connection.execute(SQL(statement).format(Identifier(name)))


def _column(connection: psycopg.Connection, query: LiteralString, value: str) -> list[str]:
    return [row[0] for row in connection.execute(query, [value])]


def _cause(error: psycopg.Error) -> str:
    return str(error).partition("\n")[0].removesuffix(".")
