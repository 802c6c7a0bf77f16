import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.conftest import smoke
from tests.support.postgres import find_programs, shared_server
from tests.support.programs import unavailable
from tests.support.server import Server


@pytest.mark.parametrize(
    ("role", "choice"), [("host", "--include-path-regex"), ("submit", "--exclude-path-regex")]
)
def test_no_generated_request_is_a_server_error(tmp_path, role, choice):
    if not find_programs():
        unavailable("PostgreSQL")
    with Server(tmp_path, shared_server().fresh_database()) as server:
        smoke(server, "fuzz")
        argv = [Path(sys.executable).with_name("schemathesis"), "run"]
        argv += [f"{server.url}/v1/openapi.json", f"-HAuthorization: Bearer {server.token(role)}"]
        argv += ["--seed=1", "--max-examples=10", "--phases=fuzzing", choice, "exchange"]
        argv += ["--checks=not_a_server_error,response_schema_conformance"]
        argv += ["--suppress-health-check=all", "--generation-database=none"]
        # A poll may wait as long as it asks to.
        (tmp_path / "schemathesis.toml").write_text('[parameters]\n"body.wait" = 0\n')
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr + server.log.read_text()
