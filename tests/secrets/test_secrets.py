import base64
import json
import os
import signal

import pytest

from executor.agents.installed import learn_agent_secrets
from executor.secrets.known import learn_host_secrets
from executor.secrets.redactor import Redactor
from tests.support.programs import require

VALUES = {
    "FOR_SETUP": "setup-4f9a1c7e22b0",
    "FOR_WORKER": 'worker/"8d1e 55+c0a7',
    "FOR_CHECKS": "checks-77aa90e1d3f2",
}
PHASES = {"FOR_WORKER": ["worker"], "FOR_CHECKS": ["setup", "checks"]}
WHICH = 'echo "%s has ${FOR_SETUP:+S}${FOR_WORKER:+W}${FOR_CHECKS:+C}."'


def declare(host, remote):
    lines = [f"[repos.shop]\nurl = {remote.url!r}\n[repos.shop.secrets]"]
    for name, value in VALUES.items():
        (host.folder / name).write_text(f"{value}\n")
        file = repr(str(host.folder / name))
        widened = f"{{ file = {file}, phases = {PHASES.get(name)} }}"
        lines.append(f"{name} = {widened if name in PHASES else file}")
    host.configure("\n".join(lines))


def run_all(host, **jobs):
    common = {"repo": "shop", "max_attempts": 1}
    ids = {name: host.submit(**common, branch=name, **job) for name, job in jobs.items()}
    host.once()
    return {name: host.show(job_id) for name, job_id in ids.items()}


def assert_nothing_kept_holds_a_secret(host):
    for path in host.home.path.rglob("*"):
        if path.is_file() and not path.is_relative_to(host.home.repos):
            kept = os.fsencode(path) + path.read_bytes()
            for value in VALUES.values():
                assert value[-7:].encode() not in kept, path
                assert base64.b64encode(value.encode())[:12] not in kept, path


def test_secrets_reach_only_their_phases_and_nothing_that_is_kept(host, make_remote):
    policy = f"setup = {json.dumps([WHICH % 'setup', 'echo $FOR_SETUP'])}"
    declare(host, make_remote({".executor.toml": policy}))
    noisy = """
        echo "$FOR_WORKER" | fold -w1 | while IFS= read -r c; do printf %s "$c"; done
        echo; printf %s "$FOR_WORKER" | base64
        echo "$FOR_WORKER" > "$EXECUTOR_ARTIFACTS/copy"
        echo 1 > new
    """
    check = 'touch "$EXECUTOR_ARTIFACTS/$FOR_CHECKS"; printf "$FOR_CHECKS%3990s" ""; false'
    jobs = run_all(
        host,
        noisy={"script": WHICH % "worker" + noisy, "checks": [WHICH % "check", check]},
        cut={"script": 'printf "%s%490s" "$FOR_WORKER" end; false'},
        partial={"script": "printf 'last words: work'; false"},
    )

    log = host.log(jobs["noisy"]["id"]).splitlines()
    seen = [line for line in log if " has " in line and "[executor]" not in line]
    assert seen == ["setup has SC.", "worker has W.", "setup has C.", "check has C."]
    assert log.count("[redacted]") == 3
    evidence = jobs["noisy"]["attempts"][0]["evidence"]
    assert evidence["artifacts"] == ["[redacted]", "copy"]
    assert evidence["verification"]["checks"][1]["output_tail"].strip() == "[redacted]"
    assert "[redacted]" in jobs["cut"]["error_message"]
    assert jobs["partial"]["error_message"].endswith("last words: work")
    assert_nothing_kept_holds_a_secret(host)


def test_no_commit_that_holds_a_secret_is_published(host, make_remote):
    remote = make_remote({"old": VALUES["FOR_SETUP"] + "\n"})
    declare(host, remote)
    leak = 'echo "$FOR_WORKER" > leak'
    refused = {
        "content": leak,
        "binary": 'printf "\\0%s" "$FOR_WORKER" > leak',
        "encoded": 'echo "user:$FOR_WORKER" | base64 > leak',
        "history": f"{leak}; git add .; git commit -m x; git rm leak; echo 1 > new",
        "message": 'echo 1 > new; git add .; git commit -m "Use $FOR_WORKER"',
        "name": "touch $(cat old)",
    }
    scripts = refused | {"honest": "echo more >> old"}
    jobs = run_all(host, **{name: {"script": script} for name, script in scripts.items()})

    kinds = {name: job["attempts"][0]["error_kind"] for name, job in jobs.items()}
    assert kinds == dict.fromkeys(refused, "secret_committed") | {"honest": None}
    assert [name for name in scripts if remote.head(name)] == ["honest"]
    assert "A secret is in leak." in jobs["history"]["error_message"]


def test_a_secret_in_an_lfs_object_is_not_published_either(host, make_remote):
    require("git-lfs")
    declare(host, make_remote({".gitattributes": "*.bin filter=lfs -text\n"}))

    job = run_all(host, large={"script": 'echo "$FOR_WORKER" > a.bin'})["large"]

    assert "A secret is in the LFS object" in job["error_message"]


def test_keep_carries_setup_past_a_withheld_secret_and_its_absence_is_explained(host, make_remote):
    setup = """setup = ['test -e deps || { test -n "$FOR_SETUP" && touch deps; }']\n"""
    remote = make_remote({".executor.toml": setup, ".gitignore": "deps"})
    remote.commit({".executor.toml": f"{setup}keep = ['deps']"}, "keeping")
    declare(host, remote)
    job = {"script": "echo 1 > new", "checks": ["test -e deps"]}

    jobs = run_all(host, kept=job | {"base": "keeping"}, bare=job)

    assert jobs["kept"]["attempts"][0]["error_kind"] is None
    assert "Only setup on the base is given FOR_SETUP" in jobs["bare"]["error_message"]


def test_a_missing_file_hands_the_job_back_before_any_work(host, remote):
    declare(host, remote)
    (host.folder / "FOR_CHECKS").unlink()

    attempt = run_all(host, job={"script": "echo 1 > new"})["job"]["attempts"][0]

    assert (attempt["error_kind"], attempt["classification"]) == ("secret_missing", "not_launched")
    assert f"FOR_CHECKS cannot be read from {host.folder}" in attempt["error_message"]


def test_the_artifacts_of_an_attempt_that_died_are_redacted_too(host, remote):
    declare(host, remote)
    host.start()
    script = 'echo "$FOR_WORKER" > "$EXECUTOR_ARTIFACTS/copy"; echo "$((6*7)) ready"; sleep 600'
    job_id = host.submit(script, repo="shop", branch="b", max_attempts=1)
    host.await_output(job_id, "42 ready")

    os.kill(host.attempt_pid(job_id), signal.SIGKILL)

    assert host.wait(job_id)["attempts"][0]["evidence"]["artifacts"] == ["copy"]
    assert [p.read_text() for p in host.home.artifacts.rglob("copy")] == ["[redacted]\n"]


@pytest.fixture
def bare_environment(host, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(host.env))
    return os.environ


def test_credentials_are_known_and_ordinary_settings_are_not(host, bare_environment):
    bare_environment.update(
        ANTHROPIC_API_KEY="hide-api-key",
        ANTHROPIC_BASE_URL="https://models.example.invalid",
        GH_TOKEN="hide-host-token",
        GIT_AUTHOR_NAME="show-author",
        DB="postgres://shop:hide-db%40password@db.example.invalid",
    )
    (token := host.folder / "token").write_text("hide-token-file\n")
    (host.user_home / ".claude").mkdir()
    login = {"claudeAiOauth": {"accessToken": "hide-login", "subscriptionType": "show-plan"}}
    (host.user_home / ".claude/.credentials.json").write_text(json.dumps(login))
    host.configure(
        f"""
        [agents.claude]
        token_file = "{token}"
        env = {{ MY_SECRET = "hide-agent-env", MODEL = "show-model", KEY_FILE = "show-file" }}
        mcp.tickets = {{ command = "tickets", env = {{ API_KEY = "hide-mcp-key" }} }}
        [repos.shop]
        url = "https://bot:hide-url-password@git.example.invalid/shop.git"
        """,
        pass_env=["GH_TOKEN", "GIT_AUTHOR_NAME", "DB"],
    )
    secrets = Redactor()

    learn_host_secrets(secrets, host.settings, "shop")
    learn_agent_secrets(secrets, host.settings)

    hidden = ["api-key", "host-token", "db@password", "token-file", "login", "agent-env", "mcp-key"]
    for name in [*hidden, "url-password"]:
        assert secrets.redact(f"hide-{name}") == "[redacted]"
    shown = "https://models.example.invalid show-author show-plan show-model show-file"
    assert secrets.redact(shown) == shown
