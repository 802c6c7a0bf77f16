import shutil
import sqlite3
from contextlib import closing

import pytest

from executor.model.errors import InputError
from executor.queue.db.migrate import MIGRATIONS, migrate
from executor.queue.db.sqlite import SQLite
from executor.queue.protocol import QueueError
from tests.queue.cast import job


@pytest.fixture
def host(make_host):
    return make_host()


@pytest.fixture
def upgrade(tmp_path):
    folder = shutil.copytree(MIGRATIONS, tmp_path / "migrations")
    (folder / "9000_colour.sql").write_text("ALTER TABLE jobs ADD COLUMN colour TEXT;\n")

    def apply(path):
        with closing(SQLite(path)) as database:
            migrate(database, folder)

    return apply


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def backup_of(host):
    schema = int(max(MIGRATIONS.glob("*.sql")).name[:4])
    return host.home.path / f"queue.db.schema-{schema}"


def test_a_migration_first_backs_up_even_what_is_still_in_the_log(host, upgrade):
    with host.queue() as queue:
        queue.submit([job()])
        before = dump(host.home.database)
        upgrade(host.home.database)
    assert dump(backup_of(host)) == before != dump(host.home.database)


def test_a_failed_backup_stops_the_migration(host, upgrade):
    host.submit("true")
    before = dump(host.home.database)
    backup_of(host).mkdir()
    with pytest.raises(QueueError, match="not upgraded"):
        upgrade(host.home.database)
    assert dump(host.home.database) == before


def test_a_migrated_schema_equals_a_fresh_one_which_needs_no_backup(host, upgrade, tmp_path):
    with host.queue():
        upgrade(host.home.database)
    upgrade(tmp_path / "fresh.db")
    assert dump(host.home.database) == dump(tmp_path / "fresh.db")
    assert not list(tmp_path.glob("fresh.db.schema*"))


def test_an_older_program_refuses_a_newer_queue_even_one_that_it_has_open(host, upgrade):
    with host.queue() as queue:
        upgrade(host.home.database)
        with pytest.raises(InputError, match="newer executor"):
            queue.submit([job()])
    for done in (host.ctl("list", code=2), host.run("executor", "run", code=2, timeout=60)):
        assert "a newer executor wrote this queue" in done.stderr
