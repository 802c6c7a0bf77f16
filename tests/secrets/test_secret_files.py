"""Every file that holds a secret is read alike, whoever reads it and however it was saved."""

import hmac
import json
import os

import pytest

from executor.agents.installed import Agent
from executor.config.agents import AgentSettings
from executor.config.home import Home
from executor.config.settings import NotifySettings, RepoSettings, Secret, Settings
from executor.forge.api import Api
from executor.forge.logins import git_credentials
from executor.model.errors import AttemptError, InputError
from executor.monitoring.webhook import post
from executor.queue.http.line import Line
from executor.secrets.known import learn_host_secrets, read_secrets
from executor.secrets.redactor import Redactor
from tests.support.github_loopback import Answer, Loopback
from tests.support.remote import filled_login

SECRET = "postgresql://admin:made-up-password@127.0.0.1/db"  # Every reader can take this.
SAVED = {
    "plain": SECRET.encode(),
    "CRLF": f"{SECRET}\r\n".encode(),
    "BOM": f"{SECRET}\r\n".encode("utf-8-sig"),
    "UTF-16 LE": f"\ufeff{SECRET}\r\n".encode("utf-16-le"),
    "UTF-16 BE": f"\ufeff{SECRET}\r\n".encode("utf-16-be"),
}
UNUSABLE = {
    "No such file": lambda file: None,
    "not a regular file": os.mkfifo,
    "is empty": lambda file: file.write_bytes(b"\xef\xbb\xbf\r\n"),
    "over 64 KiB": lambda file: file.write_text(SECRET * 2000),
    "NUL": lambda file: file.write_bytes(SECRET.encode("utf-16-le")),
}


def repository_secret(file):
    return read_secrets(Redactor(), {"NAME": Secret(file=str(file))})["NAME"]


def agent_token(file):
    table = AgentSettings(argv=["true"], token_file=str(file), token_variable="KEY")
    return (
        Agent("mine", Settings(home=file.parent, agents={"mine": table})).login().variables["KEY"]
    )


def git_token(file):
    repo = RepoSettings(url="https://forge.invalid/o/n", forge="gitea", forge_token_file=str(file))
    return filled_login(git_credentials(repo, Home(file.parent)), repo.url)["password"]


def forge_token(file):
    with Loopback(lambda _: Answer(body=1)) as server:
        Api(f"{server.url}/r", str(file), Home(file.parent)).get("")
    return server.requests[0].headers["Authorization"].removeprefix("Bearer ")


def queue_token(file):
    with Loopback(lambda _: Answer(body=1)) as server:
        Line(Settings(home=file.parent, queue=server.url, token_file=str(file))).call("/counts")
    return server.requests[0].headers["Authorization"].removeprefix("Bearer ")


def admin_url(file):
    return pytest.importorskip("executor.phases.database.admin").read_admin_url(str(file))


def webhook_secret(file):
    event = {"summary": "s", "host": "h", "message": "m"}
    with Loopback(lambda _: Answer()) as server:
        if fault := post(NotifySettings(url=server.url, secret_file=str(file)), event):
            raise InputError(fault)
    [request] = server.requests
    signed = (
        f"{request.headers['X-Executor-Timestamp']}.".encode() + json.dumps(request.body).encode()
    )
    expected = f"sha256={hmac.digest(SECRET.encode(), signed, 'sha256').hex()}"
    return SECRET if request.headers["X-Executor-Signature"] == expected else "another"


READERS = [
    repository_secret,
    agent_token,
    git_token,
    forge_token,
    queue_token,
    admin_url,
    webhook_secret,
]


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("form", SAVED)
def test_a_secret_is_the_same_however_it_was_saved(tmp_path, read, form):
    (file := tmp_path / "secret").write_bytes(SAVED[form])
    assert read(file) == SECRET


@pytest.mark.timeout(20)
@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_file_is_refused_with_its_name_and_the_cause(tmp_path, read, cause):
    UNUSABLE[cause](file := tmp_path / "secret")
    with pytest.raises((AttemptError, InputError), match=cause) as caught:
        read(file)
    assert str(file) in str(caught.value)
    assert "made-up-password" not in str(caught.value)


@pytest.mark.parametrize("form", SAVED)
def test_a_token_is_redacted_however_it_was_saved(tmp_path, form):
    (file := tmp_path / "secret").write_bytes(SAVED[form])
    learn_host_secrets(secrets := Redactor(), Settings(home=tmp_path, token_file=str(file)), None)
    assert secrets.redact(SECRET) == "[redacted]"


def test_a_key_of_several_lines_gets_plain_line_ends(tmp_path):
    (file := tmp_path / "key").write_bytes(b"BEGIN\r\nmiddle\r\nEND")
    assert repository_secret(file) == "BEGIN\nmiddle\nEND\n"
