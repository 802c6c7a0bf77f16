"""A web application with Redis, PostgreSQL and a browser's test, in four sandboxed jobs at once."""

import sys

from tests.phases.test_job_database import configure
from tests.phases.test_services import service
from tests.support.programs import require
from tests.support.waiting import until

MIGRATE = """import os, psycopg
with psycopg.connect(os.environ["DATABASE_URL"]) as database:
    database.execute("CREATE TABLE visits ()")
"""
APP = """import os, subprocess, psycopg
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        if self.path != "/visit":
            return
        hits = int(subprocess.check_output(["redis-cli", "incr", "hits"]))
        with psycopg.connect(os.environ["DATABASE_URL"]) as database:
            database.execute("INSERT INTO visits DEFAULT VALUES")
            [rows] = database.execute("SELECT count(*) FROM visits").fetchone()
        text = f"'{open('owner').read().strip()}: hits ' + {hits} + ', rows ' + {rows}"
        self.wfile.write(f"<body><script>document.body.textContent = {text}</script>".encode())

ThreadingHTTPServer(("127.0.0.1", 8000), Page).serve_forever()
"""
BROWSE = (
    "chromium --headless --no-sandbox --disable-gpu --disable-background-networking "
    "--disable-component-update --dump-dom http://localhost:8000/visit "
    '| grep "job $EXECUTOR_JOB_ID: hits 1, rows 1"'
)
WORK = """echo "job $EXECUTOR_JOB_ID" > owner
curl -fsS http://localhost:8000/visit
echo at the gate
until test -e "$GATE/open"; do sleep 0.1; done"""


def test_four_jobs_each_have_their_own_services_on_the_same_ports(host, make_remote, postgres):
    for program in ("bwrap", "chromium", "curl", "redis-server"):
        require(program)
    policy = f"setup = ['{sys.executable} migrate.py']\n"
    policy += service("redis", 'redis-server --dir "$EXECUTOR_SERVICE_DIR"', "redis-cli ping")
    policy += service("web", f"{sys.executable} app.py", "curl -fsS http://localhost:8000/")
    policy += f"[[checks]]\nname = 'browser'\nrun = '{BROWSE}'\n"
    remote = make_remote({".executor.toml": policy, "app.py": APP, "migrate.py": MIGRATE})
    (gate := host.folder / "gate").mkdir()
    configure(
        host, remote, postgres.fresh_role("CREATEROLE CREATEDB"), sandbox="all", network="none"
    )
    mounts = f"mounts = ['{gate}', '/etc/chromium.d']\n[repos.app.database]"
    host.config.write_text(host.config.read_text().replace("[repos.app.database]", mounts))
    on = {"repo": "app", "env": {"GATE": str(gate)}, "max_attempts": 1}
    jobs = [host.submit(WORK, branch=f"visit-{n}", **on) for n in range(4)]

    host.start()
    until(lambda: all("at the gate\n" in host.log(job) for job in jobs), 120, "four workers")
    (gate / "open").touch()

    for job in jobs:
        ended = host.wait(job, timeout=180)
        assert ended["state"] == "succeeded", host.log(job)
        assert ended["attempts"][0]["evidence"]["sandboxed"]
        assert f"<body>job {job}: hits 1, rows 1" in host.log(job)
