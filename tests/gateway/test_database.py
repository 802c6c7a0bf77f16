"""The job's database is reached with no setting, at the address that the admin has for it."""

import sys

import pytest

from tests.phases.test_job_database import configure
from tests.sandbox.test_walls import command

QUERY = "import os, psycopg; psycopg.connect(os.environ['DATABASE_URL']).execute('SELECT 1')"


@pytest.mark.parametrize("address", ["127.0.0.1", "localhost"])
def test_a_job_with_no_network_reaches_its_database(sandboxed, remote, postgres, address):
    admin_url = postgres.fresh_role("CREATEROLE CREATEDB").replace("127.0.0.1", address)
    configure(sandboxed, remote, admin_url, sandbox="all", network="none")
    job = sandboxed.finish(command(sys.executable, "-c", QUERY), repo="app", type="command")
    assert job["state"] == "succeeded", job["error_message"]
