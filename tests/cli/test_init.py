import json
import re

import pytest
from executor.config.guess_policy import Project, guess_policy

from executor.cli.host.init_files import policy_text, settings_text
from executor.config.load import load_settings
from executor.config.policy import parse_policy
from tests.support.programs import require
from tests.support.remote import git

TESTED = json.dumps({"scripts": {"test": "node test.js"}})
EXTRAS = "[project.optional-dependencies]\ntest = []\ndocs = []"
PYTEST = ".venv/bin/python -m pytest"


@pytest.mark.parametrize(
    ("files", "setup", "checks"),
    [
        (
            {"pyproject.toml": EXTRAS, "test_a.py": ""},
            ["python3 -m venv .venv", ".venv/bin/pip install -e '.[test]' pytest"],
            [PYTEST],
        ),
        (
            {"requirements.txt": "", "Makefile": "check: all\n"},
            ["python3 -m venv .venv", ".venv/bin/pip install -r requirements.txt"],
            ["make check"],
        ),
        ({"pyproject.toml": "", "uv.lock": ""}, ["uv sync --locked"], []),
        (
            {"package.json": TESTED, "package-lock.json": ""},
            ["npm install --no-save"],
            ["npm run test"],
        ),
        (
            {"package.json": "\ufeff" + TESTED, "pnpm-lock.yaml": ""},
            ["pnpm install --frozen-lockfile"],
            ["pnpm run test"],
        ),
        (
            {"package.json": '{"scripts": {"test": "echo no test specified"}}', "yarn.lock": ""},
            ["yarn install --frozen-lockfile"],
            [],
        ),
        (
            {"Cargo.toml": "", "Cargo.lock": "", "go.mod": ""},
            ["cargo fetch --locked", "go mod download"],
            ["cargo test --workspace --locked", "go vet ./...", "go test ./..."],
        ),
        ({"pom.xml": "", "mvnw": ""}, [], ["./mvnw --batch-mode verify"]),
        ({"build.gradle.kts": ""}, [], ["gradle --no-daemon check"]),
        ({"Makefile": "test := 1\n"}, [], []),
    ],
)
def test_setup_and_checks_follow_from_the_tracked_files(tmp_path, files, setup, checks):
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    policy = parse_policy(policy_text(guess_policy(Project(tmp_path, files))).encode())

    assert (policy.setup, [check.run for check in policy.checks or ()]) == (setup, checks)


def test_a_guessed_policy_carries_a_job_where_git_ignores_nothing(host, make_remote):
    require("npm")
    project = make_remote(
        {
            "package.json": json.dumps(json.loads(TESTED) | {"dependencies": {"a": "file:a"}}),
            "a/package.json": '{"name": "a", "version": "1.0.0"}',
            "a/index.js": "",
            "test.js": "require('a')",
        }
    )
    git(project.clone, "remote", "add", "origin", "../remote.git")
    host.config.unlink()

    host.run("executor", "init", project.clone / "a")
    project.commit({})
    job = host.finish(
        "echo new > new", repo="clone", branch="new", env={"npm_config_offline": "true"}
    )

    assert job["state"] == "succeeded", host.log(job["id"])
    assert job["attempts"][0]["evidence"]["verification"]["verdict"] == "passed"
    assert project.changed("new") == {"new"}


def test_nothing_is_overwritten_and_no_password_is_repeated(host, make_remote):
    project = make_remote({".executor.toml": "# Mine.\n"})
    git(project.clone, "remote", "add", "origin", "https://me:hunter2@example.invalid/a.git")
    before = host.config.read_text()

    said = host.run("executor", "init", cwd=project.clone).stdout

    assert '[repos.clone]\n  url = "https://example.invalid/a.git"' in said
    assert "hunter2" not in said
    assert host.config.read_text() == before
    assert (project.clone / ".executor.toml").read_text() == "# Mine.\n"


def test_a_folder_outside_git_is_refused_before_anything_is_written(host):
    host.config.unlink()

    assert "git finds no checkout" in host.run("executor", "init", code=2).stderr
    assert not host.config.exists()


def test_every_example_in_the_settings_is_valid_once_uncommented(tmp_path):
    text = settings_text('café "2".0', "/srv/a\\b")
    (file := tmp_path / "executor.toml").write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", text))

    settings = load_settings(file, home=tmp_path)

    assert settings.repos['café "2".0'].url == "/srv/a\\b"
    assert (settings.slots, settings.agents["claude"].max_daily_cost) == (4, 50)
