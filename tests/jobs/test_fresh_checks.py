"""Checks pass only if they would pass in a fresh clone."""

import json

import pytest

from tests.jobs.test_exact_work import evidence, publish

# Like a real installer or compiler, these add what is asked for and remove nothing.
INSTALL = "mkdir -p .venv; for name in $(cat requirements.txt); do touch .venv/$name; done"
BUILD = "mkdir -p build; cp src/* build/"
STAMP = "date +%N > stamp"
FILES = {"requirements.txt": "a\nb\n", "src/a": "", "src/b": "", ".gitignore": ".venv\nbuild\n"}


def policy(**parts):
    return {".executor.toml": "".join(f"{k} = {json.dumps(v)}\n" for k, v in parts.items())}


@pytest.fixture
def project(make_remote):
    checks = ["test -e .venv/b", "test -e build/b"]
    return make_remote(
        FILES | policy(setup=[INSTALL, BUILD], keep=[".venv/", "build/"], checks=checks)
    )


@pytest.mark.parametrize(
    ("script", "codes"),
    [("echo a > requirements.txt", [1, 0]), ("rm src/b", [0, 1]), ("mv src/b src/c", [0, 1])],
)
def test_nothing_kept_stands_in_for_what_the_commit_removed(host, project, script, codes):
    job = publish(host, project, script)

    assert job["error_kind"] == "check_failed"
    assert [check["exit_code"] for check in evidence(job)["verification"]["checks"]] == codes
    assert publish(host, project, "touch new", branch="next")["state"] == "succeeded"


def test_nothing_kept_stands_in_for_what_the_base_has_removed(host, project):
    host.configure(slots=1)
    assert publish(host, project, "touch new")["state"] == "succeeded"
    project.commit({"requirements.txt": "a\n"})

    assert publish(host, project, "touch new", branch="c")["error_kind"] == "check_failed"


def test_a_file_that_setup_names_counts_as_a_manifest(host, make_remote):
    files = {"install.sh": INSTALL.replace("requirements.txt", "wanted"), "wanted": "a b"}
    remote = make_remote(
        files | policy(setup="sh install.sh", keep=[".venv/"], checks=["ls .venv/b"])
    )

    assert publish(host, remote, "echo a > wanted")["error_kind"] == "check_failed"


@pytest.mark.parametrize("script", ["echo 1 > src/a", "rm src/a"])
def test_dependencies_stay_warm_through_a_change_to_the_sources(host, make_remote, script):
    setup = "mkdir -p .venv; echo run >> .venv/runs"
    check = 'test "$(wc -l < .venv/runs)" = 2'
    remote = make_remote(FILES | policy(setup=setup, keep=[".venv/"], checks=[check]))

    assert publish(host, remote, script)["state"] == "succeeded"


def test_checks_find_nothing_in_the_outputs_and_the_workers_artifacts_are_kept(host, remote):
    script = 'touch new "$EXECUTOR_ARTIFACTS/made" "$EXECUTOR_RESULT_FILE"'
    checks = ['ls "$EXECUTOR_ARTIFACTS/made"', 'ls "$EXECUTOR_RESULT_FILE"']

    job = publish(host, remote, script, checks=[*checks, 'touch "$EXECUTOR_ARTIFACTS/report"'])

    results = evidence(job)["verification"]["checks"]
    assert [bool(check["exit_code"]) for check in results] == [True, True, False]
    assert evidence(job)["artifacts"] == ["made", "report"]
    assert [check["run"] for check in results[:2]] == checks


@pytest.mark.parametrize(("declared", "own"), [([STAMP], []), ([], [STAMP])])
def test_a_check_that_rewrites_files_on_the_base_too_parks_an_agents_job_at_once(
    host, make_remote, declared, own
):
    remote = make_remote({"stamp": ""} | policy(checks=declared))
    host.configure('[agents.mine]\nargv = ["touch", "new"]\n')

    job = host.finish(repo=remote.url, agent="mine", prompt="go", checks=own)

    assert (job["state"], job["error_kind"], len(job["attempts"])) == ("parked", "base_red", 1)
    assert "rewrites stamp on main too" in job["error_message"]


@pytest.mark.parametrize(("text", "waived"), [("checks = []", True), ("keep = []", False)])
def test_no_checks_on_purpose_is_told_from_a_policy_that_says_nothing(
    host, make_remote, text, waived
):
    job = publish(host, make_remote({".executor.toml": text}), "touch new")

    verification = evidence(job)["verification"]
    assert (verification["verdict"], verification["waived"]) == ("not_declared", waived)
