"""A released migration has already run on users' queues, so a change to the schema is a new one."""

from tests.release.machines import INSTALLED, ROOT, require_release


def test_the_first_migration_is_byte_for_byte_the_released_one():
    require_release()
    [released] = INSTALLED.glob("source/executor/**/0001_jobs.sql")
    [todays] = ROOT.glob("executor/**/0001_jobs.sql")

    assert todays.read_bytes() == released.read_bytes()
