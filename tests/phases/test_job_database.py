"""Each job's own database, on a real server whose admin is no superuser."""

import json
import os
import signal
import socket
from urllib.parse import urlsplit

import pytest

from executor.model.errors import InputError
from executor.phases.database.provide import TIMEOUT
from tests.support.programs import require
from tests.support.waiting import until

psycopg = pytest.importorskip("psycopg")

# The URL goes out reversed, since the redactor would take the password out of it.
SHOW_AND_WAIT = (
    """echo "$DATABASE_URL"; echo "$DATABASE_URL" | rev; env; echo ready; exec sleep 600"""
)


@pytest.fixture
def admin_url(postgres):
    return postgres.fresh_role("CREATEROLE CREATEDB")


def configure(host, remote, admin_url, more="", **settings):
    file = host.folder / "admin-url"
    file.write_text(f"{admin_url}\n")
    repo = f"[repos.app]\nurl = '{remote.url}'\n[repos.app.database]\nadmin_url_file = '{file}'\n"
    host.configure(repo + more, **settings)


def submit(host, script=SHOW_AND_WAIT, **job):
    return host.submit(script, **{"repo": "app", "type": "command", **job})


def url_of(host, job_id):
    host.await_output(job_id, "ready\n")
    lines = host.log(job_id).splitlines()
    return next(line[::-1] for line in lines if line.endswith("//:lqsergtsop"))


def remains(postgres, url):
    named = """SELECT 'role' FROM pg_roles WHERE rolname = %s
        UNION ALL SELECT 'database' FROM pg_database WHERE datname ~ concat(%s::text, '$')"""
    return {kind for (kind,) in postgres.sql(named, *[urlsplit(url).username] * 2)}


def ask(host, request):
    """The answer of the program that talks to the server."""
    request = json.dumps({"admin_url_file": str(host.folder / "admin-url"), **request})
    return json.loads(host.run("python", "-m", "executor.phases.database", input=request).stdout)


def test_two_jobs_cannot_open_each_others_database_and_nothing_of_either_is_left(
    host, remote, postgres, admin_url
):
    configure(host, remote, f"{admin_url}?sslmode=disable&application_name=admin")
    jobs = [submit(host), submit(host)]
    host.start()
    first, second = urls = [url_of(host, job) for job in jobs]
    for url, other in (urls, urls[::-1]):
        assert url.endswith(f"@127.0.0.1:{postgres.port}/{urlsplit(url).username}?sslmode=disable")
        with pytest.raises(psycopg.OperationalError, match="permission denied for database"):
            psycopg.connect(url, dbname=urlsplit(other).username)
    for secret in (
        urlsplit(admin_url).username,
        urlsplit(admin_url).password,
        urlsplit(first).password,
    ):
        assert secret not in host.log(jobs[0])

    host.ctl("gc")
    assert remains(postgres, first) == remains(postgres, second) == {"role", "database"}

    shared = urlsplit(postgres.fresh_database()).path[1:]
    with psycopg.connect(first, dbname=shared, autocommit=True) as elsewhere:
        elsewhere.execute("SELECT lo_create(0)")
    with psycopg.connect(second, autocommit=True) as still_open:
        still_open.execute(f"ALTER DATABASE {urlsplit(second).username} IS_TEMPLATE true")
        still_open.execute("BEGIN; CREATE TABLE t (); PREPARE TRANSACTION 'it''s pending'")
        for job in jobs:
            host.ctl("cancel", job)
        assert [host.wait(job)["state"] for job in jobs] == ["cancelled"] * 2
    assert remains(postgres, first) == remains(postgres, second) == set()
    assert postgres.sql("SELECT oid FROM pg_largeobject_metadata", database=shared) == []


def test_setup_worker_and_checks_share_it_and_other_repositories_get_none(
    host, make_remote, postgres, admin_url
):
    require("bwrap")

    def psql(statement):
        return f'{postgres.programs}/psql "$TEST_DB" -c "{statement}"'

    remote = make_remote({".executor.toml": f"setup = ['{psql('CREATE TABLE a ()')}']\n"})
    by_socket = admin_url.replace("127.0.0.1", str(postgres.folder).replace("/", "%2F"))
    configure(host, remote, by_socket, "variable = 'TEST_DB'\n", sandbox="all")
    before = postgres.sql("SELECT rolname FROM pg_roles")
    job = submit(host, psql("ALTER TABLE a RENAME TO b"), checks=[psql("TABLE b")])
    show = {"script": 'echo "$DATABASE_URL"', "repo": make_remote().url}
    without, own = submit(host, **show), submit(host, **show, env={"DATABASE_URL": "mine"})
    host.once()
    assert host.show(job)["state"] == "succeeded", host.log(job)
    assert '"sandboxed": true' in json.dumps(host.show(job))
    assert postgres.sql("SELECT rolname FROM pg_roles") == before
    assert urlsplit(host.log(without).strip()).hostname.endswith(".invalid")
    assert host.log(own) == "mine\n"


def test_a_table_made_by_hand_does_not_pass_for_a_migration(host, make_remote, postgres, admin_url):
    psql = f'{postgres.programs}/psql -v ON_ERROR_STOP=1 "$DATABASE_URL"'
    remote = make_remote({".executor.toml": f"setup = ['{psql} -f up.sql']", "up.sql": ""})
    configure(host, remote, admin_url)
    work = f"{psql} -c 'CREATE TABLE t ()'; touch code"
    on = {"repo": "app", "max_attempts": 1, "checks": [f"{psql} -c 'TABLE t'"]}
    by_hand = host.submit(work, branch="by-hand", **on)
    migrated = host.submit(f"{work}; echo 'CREATE TABLE t ()' > up.sql", branch="migrated", **on)

    host.once()

    assert (host.show(by_hand)["error_kind"], remote.head("by-hand")) == ("check_failed", None)
    assert 'relation "t" does not exist' in host.log(by_hand)
    assert host.show(migrated)["state"] == "succeeded", host.log(migrated)


def test_databases_that_a_job_makes_are_closed_to_others_and_dropped_with_its_own(
    host, remote, postgres, admin_url
):
    configure(host, remote, admin_url)
    jobs = [submit(host), submit(host)]
    host.start()
    own, other = (url_of(host, job) for job in jobs)
    made = f"test_{urlsplit(own).username}"
    with psycopg.connect(own, dbname="postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {made}")
    is_open = "SELECT has_database_privilege(%s, %s, 'CONNECT')"
    until(lambda: postgres.sql(is_open, urlsplit(other).username, made) == [(False,)])
    with pytest.raises(psycopg.OperationalError, match="permission denied for database"):
        psycopg.connect(other, dbname=made)
    with psycopg.connect(own, dbname=made, autocommit=True) as still_open:
        still_open.execute("CREATE TABLE t ()")
        for job in jobs:
            host.ctl("cancel", job)
            host.wait(job)
    assert postgres.sql("SELECT 1 FROM pg_database WHERE datname = %s", made) == []
    sessions = "SELECT 1 FROM pg_stat_activity WHERE usename = %s"
    until(lambda: not postgres.sql(sessions, urlsplit(admin_url).username))


def test_recovery_drops_it_after_sigkill(host, remote, postgres, admin_url):
    configure(host, remote, admin_url)
    job = submit(host, max_attempts=1)
    supervisor = host.start()
    url, attempt = url_of(host, job), host.attempt_pid(job)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE test_{urlsplit(url).username}")
    supervisor.send_signal(signal.SIGSTOP)
    os.kill(attempt, signal.SIGKILL)
    supervisor.kill()
    supervisor.wait()
    assert remains(postgres, url) == {"role", "database"}
    host.once()
    assert remains(postgres, url) == set()


def test_with_the_server_down_jobs_are_handed_back_and_gc_clears_up_later(
    host, remote, postgres, admin_url
):
    configure(host, remote, admin_url, retry_delay="1h")
    running = submit(host)
    host.start()
    url = url_of(host, running)
    postgres.kill()
    refused = submit(host, "echo launched", max_attempts=1)
    host.ctl("cancel", running)
    assert host.wait(running)["state"] == "cancelled"
    until(lambda: "database_unavailable" in json.dumps(host.show(refused)))
    shown = json.dumps(host.show(refused))
    assert host.show(refused)["state"] == "queued"
    assert "Check that the server is up" in shown
    assert urlsplit(admin_url).password not in shown
    assert "launched" not in host.log(refused)
    host.ctl("cancel", refused)
    host.wait(refused)
    until(lambda: not any(host.home.records.iterdir()))

    postgres.start()
    of_another_home = "executor_000000000000_1_1"
    postgres.sql(f"CREATE ROLE {of_another_home}")
    assert remains(postgres, url) == {"role", "database"}
    assert json.loads(host.ctl("gc", "--json").stdout)["freed"]["databases"]["count"] == 1
    assert remains(postgres, url) == set()
    postgres.sql(f"DROP ROLE {of_another_home}")


def test_a_server_that_never_answers_does_not_hold_up_a_cancel(host, remote):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        configure(host, remote, f"postgresql://admin:unused@{address}/x?connect_timeout=600")
        job = submit(host)
        host.start()
        with silent.accept()[0]:
            silent.close()
            host.ctl("cancel", job)
            assert host.wait(job, timeout=TIMEOUT / 2)["state"] == "cancelled"


@pytest.mark.parametrize("password", ["ab@hidden", "ab/hidden", "ab%zzhidden", "ab\nhidden"])
def test_a_malformed_url_is_refused_without_being_quoted(tmp_path, password):
    from executor.phases.database.admin import read_admin_url

    (tmp_path / "url").write_text(f"postgresql://admin:{password}@127.0.0.1/postgres")
    with pytest.raises(InputError, match="percent-encoded") as refusal:
        read_admin_url(tmp_path / "url")
    assert "hidden" not in str(refusal.value)


def test_a_weak_admin_or_a_missing_driver_is_answered_with_the_remedy(host, remote, postgres):
    configure(host, remote, postgres.fresh_role("CREATEROLE"))
    create = {"type": "Create", "name": "half_made", "password": "unused"}
    assert "Give the admin CREATEROLE and CREATEDB" in ask(host, create)["error"]
    assert ask(host, {"type": "Drop", "name": "half_made"})["error"] is None
    assert remains(postgres, "//half_made@") == set()

    (host.folder / "psycopg.py").write_text("raise ImportError('not installed')")
    assert "-m pip install 'psycopg[binary]" in ask(host, create)["error"]
