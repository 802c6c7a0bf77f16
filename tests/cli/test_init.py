import json
import os
import pty
import re
import subprocess
import tomllib

import pytest

from executor.cli.host.init_files import add_repo, settings_text
from executor.config.load import load_settings
from tests.support.programs import require
from tests.support.remote import git

TESTED = json.dumps({"scripts": {"test": "node test.js"}})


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


def test_a_cmake_project_is_judged_by_its_suite_and_not_by_its_demo(host, make_remote):
    require("cmake")
    project = make_remote(
        {
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\n"
            'option(P_BUILD_TESTS "Tests" OFF)\nif(P_BUILD_TESTS)\nenable_testing()\n'
            "add_test(suite grep good ${CMAKE_SOURCE_DIR}/parser)\nendif()\n",
            "Makefile": "test:\n\techo a demo\n",
            "parser": "good",
        }
    )
    git(project.clone, "remote", "add", "origin", "../remote.git")
    host.run("executor", "init", project.clone)
    project.commit({})

    harmless = host.finish("echo new > new", repo="clone", branch="harmless")
    broken = host.finish("echo bad > parser", repo="clone", branch="broken", max_attempts=1)

    assert harmless["state"] == "succeeded", host.log(harmless["id"])
    assert broken["error_kind"] == "check_failed"


def test_a_second_repository_is_added_without_its_password(host, make_remote):
    project = make_remote({".executor.toml": "# Mine.\n"})
    git(project.clone, "remote", "add", "origin", "https://me:hunter2@example.invalid/a.git")
    before = host.config.read_text()

    said = [host.run("executor", "init", cwd=project.clone).stdout for _ in range(2)]

    added = host.config.read_text().removeprefix(before)
    assert added.strip() == '[repos.clone]\nurl = "https://example.invalid/a.git"'
    assert "where this repository is clone" in said[1]
    assert "hunter2" not in said[0]
    assert (project.clone / ".executor.toml").read_text() == "# Mine.\n"


@pytest.mark.parametrize(
    "before",
    [
        '[repos.a]\nurl   = "/a" # First.\n\n# Of the agent.\n[agents.claude]\nmax_job_cost=5',
        '# Mine.\r\nrepos.a.url = "/a"\r\n',
        '\ufeff# Mine.\nrepos = { a = { url = "/a" } }\n',
    ],
)
def test_adding_a_repository_disturbs_nothing_in_the_settings(tmp_path, before):
    (real := tmp_path / "real.toml").write_bytes(before.encode())
    real.chmod(0o600)
    (link := tmp_path / "link.toml").symlink_to(real)

    add_repo(link, "b.js", "/b")

    after = real.read_bytes().decode()
    repos = tomllib.loads(after.lstrip("\ufeff"))["repos"]
    assert repos == {"a": {"url": "/a"}, "b.js": {"url": "/b"}}
    assert after.startswith(before.removesuffix(" }\n"))
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600


def test_at_a_terminal_the_guess_is_tried_before_it_is_committed(host, make_remote):
    project = make_remote({"Makefile": "test:\n\t@echo the suite ran\n"})
    ours, theirs = pty.openpty()
    os.write(ours, b"\n")

    argv, streams = (
        ["executor", "init", project.clone],
        dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    )
    done = subprocess.run(argv, env=host.env, **streams)

    said = os.read(ours, 2**16).decode()
    os.close(ours)
    os.close(theirs)
    assert done.returncode == 0, said
    assert "[Y/n]" in said and "the suite ran" in said
    assert git(project.clone, "status", "--porcelain") == "?? .executor.toml"


def test_a_policy_is_tried_as_it_lies_on_disk_and_a_red_one_fails_init(host, make_remote):
    project = make_remote({".executor.toml": 'checks = ["true"]'})
    (project.clone / ".executor.toml").write_text('checks = ["exit 7"]')

    done = host.run("executor", "init", "--try", project.clone, code=1)

    assert "`exit 7`" in done.stderr
    assert "executor init --try" in done.stderr


def test_a_running_supervisor_learns_the_new_name(host, make_remote):
    project = make_remote({"Makefile": "test:\n\ttrue\n"})
    host.start()

    said = host.run("executor", "init", "--try", project.clone).stdout

    assert "has reloaded its settings" in said
    assert host.show(1)["repo"] == "clone"


def test_a_job_that_publishes_cannot_bring_its_own_policy(host, remote):
    job = {"repo": str(remote.clone), "branch": "b", "argv": ["true"], "policy": "checks = []"}
    (file := host.folder / "job.json").write_text(json.dumps(job))

    refusal = host.run("executor-ctl", "submit", "--file", file, code=2).stderr

    assert "policy: means nothing for a job of type implement" in refusal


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
