import subprocess
from pathlib import Path

import msgspec
import pytest

from executor.config.settings import RepoSettings, Settings
from executor.config.submissions import to_submissions
from executor.model.errors import InputError
from executor.model.fields import MAX_ARGUMENT, MAX_PROMPT, branch_name
from executor.model.job import Check, Job

URL = "https://example.invalid/a/b"
SETTINGS = Settings(
    home=Path("/unused"),
    repos={"app": RepoSettings(url="https://me:secret@example.invalid/app.git", agent="codex")},
)
COMMAND = {"argv": ["true"]}
IMPLEMENT = {"repo": URL, "prompt": "Fix it."}


def submission(raw):
    return to_submissions([("here", raw)], SETTINGS)[0]


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (COMMAND, {"type": "command", "max_attempts": 1, "timeout": 3600, "agent": None}),
        (COMMAND | {"max_attempts": 2, "timeout": "1h30m"}, {"max_attempts": 2, "timeout": 5400}),
        (COMMAND | {"branch": None, "env": None}, {"type": "command", "env": {}}),
        ({"type": "smoke"}, {"max_attempts": 3, "agent": None}),
        (IMPLEMENT, {"type": "implement", "agent": "claude", "branch": None, "max_attempts": 3}),
        (IMPLEMENT | COMMAND, {"type": "implement", "agent": None}),
        (IMPLEMENT | {"repo": "app"}, {"repo": "app", "agent": "codex"}),
        (IMPLEMENT | {"repo": "https://example.invalid/app"}, {"agent": "codex"}),
        ({"repo": URL, "ticket": "ABC-1: Log in"}, {"branch": "executor/abc-1-log-in"}),
        ({"repo": URL, "ticket": "ABC-1", "branch": "b"}, {"branch": "b"}),
        ({"repo": URL, "ticket": "A-1", "type": "resume"}, {"branch": "executor/a-1"}),
        (COMMAND | {"repo": URL, "recurring": "bump"}, {"branch": "executor/bump"}),
        (IMPLEMENT | {"expected_head": "ABCDEF1"}, {"expected_head": "abcdef1"}),
        (
            COMMAND | {"checks": ["a", {"run": "b", "timeout": 5}]},
            {"checks": [Check(name="a", run="a"), Check(name="b", run="b", timeout=5)]},
        ),
    ],
)
def test_defaults_are_filled_in_and_survive_the_queue_encoding(raw, expected):
    job = submission(raw).job
    assert {name: getattr(job, name) for name in expected} == expected
    assert msgspec.json.decode(msgspec.json.encode(job), type=Job) == job


def test_after_takes_ids_and_keys():
    found = submission(COMMAND | {"after": [7, "build", 7]})
    assert (found.job.after, found.after_keys, found.place) == ([7], ["build"], "here")


def test_a_local_repo_is_made_absolute(tmp_path, monkeypatch):
    (repo := tmp_path / "my repo").mkdir()
    monkeypatch.chdir(tmp_path)
    found = submission(COMMAND | {"repo": "my repo/"})
    assert (found.job.repo, found.repo_identity) == (str(repo), str(repo))


def test_a_password_from_the_settings_is_never_queued():
    assert submission(IMPLEMENT | {"repo": "app"}).repo_identity == "https://example.invalid/app"


def test_tickets_that_differ_get_valid_branches_that_differ():
    tickets = ["x" * 300 + "1", "x" * 300 + "2", "???", "!!!", "é" * 300, "a..b.lock"]
    branches = {submission({"repo": URL, "ticket": ticket}).job.branch for ticket in tickets}
    assert len(set(map(branch_name, branches))) == len(tickets)


REFUSALS = [
    ([], "a job must be a table of fields"),
    ({}, "argv: is required"),
    (COMMAND | {"timout": 1}, "timout: unknown field; did you mean 'timeout'?"),
    (COMMAND | {"timout": None}, "timout: unknown field"),
    (COMMAND | {"checks": [{"rum": "x"}]}, "checks[0].rum: unknown field; did you mean 'run'?"),
    (COMMAND | {"checks": [{"run": "x", "defer_to_ci": 1}]}, "checks[0].defer_to_ci: must be true"),
    ({"type": "deploy"}, "type: must be 'smoke', 'command'"),
    (COMMAND | {"type": "smoke"}, "argv: means nothing for a job of type smoke"),
    (COMMAND | {"type": "command", "branch": "b"}, "branch: means nothing"),
    (COMMAND | {"base": "main"}, "base: means nothing without a repo"),
    ({"prompt": "x"}, "repo: is required"),
    ({"type": "resume", "repo": URL}, "branch: a job of type resume needs"),
    (IMPLEMENT | COMMAND | {"agent": "codex"}, "agent: the worker is agent or argv, never both"),
    (IMPLEMENT | {"branch": "main", "base": "main"}, "branch: must differ from the base"),
    (IMPLEMENT | {"branch": "HEAD"}, "branch: 'HEAD' is not"),
    (IMPLEMENT | {"branch": "refs/heads/x"}, "branch: 'refs/heads/x' is not"),
    (IMPLEMENT | {"base": "--force"}, "base: '--force' would read as an option"),
    (IMPLEMENT | {"recurring": "a b"}, "recurring: names the branch"),
    (IMPLEMENT | {"repo": "--upload-pack=x"}, "repo: would read as an option"),
    (IMPLEMENT | {"repo": "ssh://-oOption/x"}, "repo: would read as an option"),
    (IMPLEMENT | {"repo": "ext::true"}, "repo: git's ext:: and fd::"),
    (IMPLEMENT | {"repo": "fd::3"}, "repo: git's ext:: and fd::"),
    (
        IMPLEMENT | {"repo": "https://me:secret@example.invalid/x"},
        "repo: the URL carries a password",
    ),
    (IMPLEMENT | {"repo": "ap"}, "repo: 'ap' is no URL and no name from the settings (app)"),
    (IMPLEMENT | {"expected_head": "abc"}, "expected_head: 'abc' is not a commit's id"),
    (IMPLEMENT | {"prompt": "a\0"}, "prompt: must not contain a NUL"),
    (IMPLEMENT | {"prompt": "a\ud800"}, "prompt: is not valid Unicode"),
    (IMPLEMENT | {"prompt": "x" * (MAX_PROMPT + 1)}, "prompt: is 8,388,609 bytes long"),
    (COMMAND | {"checks": ["x" * MAX_ARGUMENT] * 130}, "is larger than the limit of 16 MiB"),
    ({"argv": "ls -l"}, "argv: must be a list"),
    ({"argv": []}, "argv: must start with a program"),
    ({"argv": ["sleep", 1]}, "argv[1]: must be text"),
    ({"argv": ["x" * (MAX_ARGUMENT + 1)]}, "argv[0]: is 131,072 bytes long"),
    ({"argv": ["x" * MAX_ARGUMENT] * 16}, "argv: with env, is over the limit"),
    (COMMAND | {"env": {"A=B": "x"}}, "env: 'A=B' cannot name a variable"),
    (COMMAND | {"env": {"A": 1}}, "env.A: must be text"),
    (COMMAND | {"env": {"A": "x" * MAX_ARGUMENT}}, "env.A: with its name, is over the limit"),
    (COMMAND | {"priority": True}, "priority: must be a whole number, not true"),
    (COMMAND | {"priority": 1.0}, "priority: must be a whole number"),
    (COMMAND | {"priority": "1"}, "priority: must be a whole number"),
    (COMMAND | {"priority": 2**31}, "priority: must be from"),
    (COMMAND | {"max_attempts": 0}, "max_attempts: must be from 1"),
    (COMMAND | {"timeout": 0}, "timeout: must be longer than zero"),
    (COMMAND | {"after": [0]}, "after: must be from 1"),
    (COMMAND | {"after": 1}, "after: must be a list"),
    (COMMAND | {"key": "a\x1b[2J"}, "key: must be one line"),
]


@pytest.mark.parametrize(("raw", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_a_bad_job_is_refused_with_place_field_and_cause(raw, message):
    with pytest.raises(InputError) as refused:
        submission(raw)
    assert str(refused.value).startswith(f"here: {message}")
    assert "secret" not in str(refused.value)


@pytest.mark.parametrize(
    "name",
    [
        r"a",
        r"a/b",
        r"é",
        r"a.b",
        r"a@b",
        r"a/-b",
        r"a./b",
        r"a.lockx",
        r".a",
        r"a.",
        r"a/",
        r"/a",
        r"a//b",
        r"a/.b",
        r"a..b",
        r"a.lock",
        r"a.lock/b",
        r"a@{b",
        r"a~",
        r"a^",
        r"a:b",
        r"a?",
        r"a*",
        r"a[",
        r"a\b",
    ],
)
def test_branch_names_are_judged_as_git_judges_them(name):
    git = subprocess.run(["git", "check-ref-format", f"refs/heads/{name}"], check=False)
    if git.returncode == 0:
        assert branch_name(name) == name
    else:
        with pytest.raises(ValueError, match="not a valid branch name"):
            branch_name(name)
