import json

import pytest

from executor.config.job_file import MAX_FILE, MAX_JOBS
from executor.model.fields import MAX_PROMPT

SMOKE = b'{"type": "smoke"}\n'


def test_the_id_is_alone_on_stdout_and_a_missing_supervisor_is_mentioned(commands):
    done = commands.run("submit", "--", "echo", "--json")
    assert done.stdout == b"1\n"
    assert f"No supervisor serves {commands.home.path}" in done.stderr
    assert commands.json("show", 1)["argv"] == ["echo", "--json"]


def test_options_become_the_fields_of_the_job(commands):
    first = commands.submit("--type", "smoke", "--key", "first")
    options = """--repo . --branch b --base main --ticket A-1 --prompt hi --check one --check two
        --timeout 15m --max-attempts 2 --priority -5 --key k --after first --env A=b=c
        --requires gpu --scope src --expected-head ABCDEF1 -- ./codemod"""
    shown = commands.json("show", commands.submit(*options.split()))
    expected = {
        "type": "implement",
        "state": "queued",
        "repo": str(commands.folder),
        "branch": "b",
        "base": "main",
        "ticket": "A-1",
        "prompt": "hi",
        "timeout": 900,
        "max_attempts": 2,
        "priority": -5,
        "key": "k",
        "after": [first],
        "env": {"A": "b=c"},
        "requires": ["gpu"],
        "scope": "src",
        "expected_head": "abcdef1",
        "argv": ["./codemod"],
        "attempts": [],
    }
    assert {name: shown[name] for name in expected} == expected
    assert [check["name"] for check in shown["checks"]] == ["one", "two"]


def test_a_key_gives_the_same_job_again(commands):
    job_id = commands.submit("--type", "smoke", "--key", "k")
    assert commands.json("submit", "--type", "smoke", "--key", "k") == {"id": job_id}


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        ("", b"", "Describe the job"),
        ("--timeout soon -- true", b"", "timeout: 'soon' is not a duration"),
        ("--repo . --branch=-f -- true", b"", "branch: '-f' would read as an option"),
        ("--repo . --prompt please reboot", b"", "Unexpected argument 'reboot'"),
        ("--check make test -- true", b"", "Unexpected argument 'test'"),
        ("--env A -- true", b"", "env: 'A' has no value"),
        ("--after 99 -- true", b"", "99"),
        ("--repo . --prompt a --prompt-file -", b"b", "not both"),
        ("--repo . --prompt-file absent", b"", "prompt: absent: cannot be read"),
        ("--file - --priority 1", SMOKE, "--file takes no other fields"),
        ("--file -", SMOKE + b'{"tipe": "smoke"}', "stdin, line 2: tipe: unknown field; did you"),
        ("--file -", SMOKE + b'{"type": "smo', "stdin, line 2: the file ends"),
        ("--file -", SMOKE + b'{"type": "smoke", "after": ["nobody"]}', "stdin, line 2"),
        ("--file -", b'{"\\u001b[2J": 1}', "\\x1b[2J: unknown field"),
    ],
)
def test_bad_input_exits_2_and_queues_nothing(commands, arguments, stdin, message):
    done = commands.run("submit", *arguments.split(), stdin=stdin, code=2)
    assert message in done.stderr
    assert (done.stdout, commands.json("list")) == (b"", [])


def test_exec_refuses_bad_input_as_submit_does(commands):
    done = commands.run("exec", "--timeout", "0", "--", "true", program="executor", code=2)
    assert "timeout: must be longer than zero" in done.stderr
    assert commands.json("list") == []


def test_a_broken_settings_file_exits_2(commands):
    (commands.folder / "bad.toml").write_text("slots = 'many'")
    done = commands.run("--config", "bad.toml", "list", code=2)
    assert "bad.toml: slots: must be a whole number" in done.stderr


def test_a_file_saved_on_windows_is_read(commands):
    text = '\ufeff{"key": "é", "argv": ["a"]}\r\n\r\n{"after": ["é"], "argv": ["b"]}\r\n'
    assert commands.run("submit", "--file", "-", stdin=text.encode()).stdout == b"1\n2\n"
    assert [(job["key"], job["after"]) for job in commands.json("list")] == [("é", []), (None, [1])]


def test_a_prompt_of_a_megabyte_is_kept_whole(commands):
    prompt = "Fix the café.\r\n" * 70_000
    (commands.folder / "prompt.md").write_bytes(prompt.encode("utf-8-sig"))
    job_id = commands.submit("--repo", ".", "--prompt-file", "prompt.md")
    assert commands.json("show", job_id)["prompt"] == prompt


def test_a_file_of_100_000_jobs_is_queued(commands):
    lines = "\n".join(json.dumps({"argv": ["echo", str(n)]}) for n in range(100_000))
    ids = commands.run("submit", "--file", "-", stdin=lines.encode()).stdout.split()
    assert len(set(ids)) == 100_000
    assert commands.json("show", int(ids[-1]))["argv"] == ["echo", "99999"]


@pytest.mark.parametrize(("option", "limit"), [("--file", MAX_FILE), ("--prompt-file", MAX_PROMPT)])
def test_a_file_beyond_its_limit_is_refused(commands, option, limit):
    with (commands.folder / "huge").open("wb") as file:
        file.truncate(limit + 1)
    assert "larger than the limit" in commands.run("submit", option, "huge", code=2).stderr


def test_an_endless_prompt_is_refused(commands):
    done = commands.run("submit", "--prompt-file", "/dev/zero", code=2)
    assert "larger than the limit of 8 MiB" in done.stderr


def test_too_many_jobs_are_refused(commands):
    done = commands.run("submit", "--file", "-", stdin=SMOKE * (MAX_JOBS + 1), code=2)
    assert "limit of 1,000,000 jobs" in done.stderr
