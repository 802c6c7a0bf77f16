import os
import subprocess
import sys
from pathlib import Path

import pytest

from executor.config import load
from executor.config.load import load_settings
from executor.model.errors import InputError
from executor.model.job import Check


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("EXECUTOR_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setattr(load, "SYSTEM_FOLDER", tmp_path / "etc")
    monkeypatch.chdir(tmp_path)


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def test_no_file_is_needed(tmp_path):
    settings = load_settings()
    assert (settings.home, settings.file) == (tmp_path / "user/.local/state/executor", None)


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    file = write(tmp_path / "a.toml", '\ufeffslots = 1\r\nlease = "1m"\r\n\r\ngrace = 1\r\n')
    monkeypatch.setenv("EXECUTOR_SLOTS", "2")
    monkeypatch.setenv("EXECUTOR_LEASE", "2M")
    settings = load_settings(file, slots=3, home=None)
    assert (settings.slots, settings.lease, settings.grace) == (3, 120, 1)


def test_the_first_file_found_is_the_only_one_read(tmp_path, monkeypatch):
    monkeypatch.setenv("EXECUTOR_HOME", "my home")
    for folder in ("etc", "user/.config/executor", "my home"):
        file = write(tmp_path / folder / "executor.toml")
        assert load_settings().file == file
    monkeypatch.setenv("EXECUTOR_CONFIG", str(named := write(tmp_path / "named.toml")))
    assert load_settings().file == named
    assert load_settings(flag := write(tmp_path / "flag.toml")).file == flag
    assert load_settings().home == tmp_path / "my home"


def test_variables_hold_lists_and_unknown_or_empty_ones_are_ignored(monkeypatch):
    variables = {
        "PASS_ENV": "A, B,",
        "FORWARD_PORTS": "6379, 9200",
        "MAX_LOG_SIZE": "1KiB",
        "JOB_ID": "7",
        "FILE": "x",
        "LEASE": "",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"EXECUTOR_{name}", value)
    settings = load_settings()
    assert (settings.pass_env, settings.max_log_size, settings.lease) == (["A", "B"], 1024, 300)
    assert settings.forward_ports == [6379, 9200]


def test_paths_are_relative_to_the_settings_file(tmp_path):
    text = """
        home = "~/state"
        [repos.local]
        url = "../app"
        signing_key = "keys/id"
        setup = "make deps"
        checks = ["make test"]
        [repos.remote]
        url = "git@example.invalid:a/b.git"
        signing_key = "ABCD1234"
    """
    settings = load_settings(write(tmp_path / "conf/a.toml", text))
    local, remote = settings.repos.values()
    assert settings.home == tmp_path / "user/state"
    assert (local.url, local.signing_key) == (f"{tmp_path}/app", f"{tmp_path}/conf/keys/id")
    assert (local.setup, local.checks) == (
        ["make deps"],
        [Check(name="make test", run="make test")],
    )
    assert (remote.url, remote.signing_key) == ("git@example.invalid:a/b.git", "ABCD1234")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slot = 2", "slot: unknown field; did you mean 'slots'?"),
        ("file = 'x'", "file: unknown field"),
        ("slots = 0", "slots: must be from 1"),
        ("slots = '2'", "slots: must be a whole number"),
        ("lease = 'soon'", "lease: 'soon' is not a duration"),
        ("lease = 2", "heartbeat: 5s must be shorter than the lease"),
        ("\nslots = ", "is not valid TOML: Invalid value (at line 2"),
        ("pass_env = ['A-B']", "pass_env[0]: 'A-B' cannot name a variable"),
        ("[repos.a]", "repos.a.url: is required"),
        ("[repos.a]\nuri = 'x'", "repos.a.uri: unknown field; did you mean 'url'?"),
        ("[repos.a]\nurl = '--upload-pack=x'", "repos.a.url: would read as an option"),
        ("[repos.a]\nurl = 'x'\nauthor = 'me'", "repos.a.author: must read as"),
    ],
)
def test_a_broken_file_is_refused_with_place_and_cause(tmp_path, text, message):
    file = write(tmp_path / "a.toml", text)
    with pytest.raises(InputError) as refused:
        load_settings(file)
    assert str(refused.value).startswith(f"{file}: {message}")


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("EXECUTOR_SLOTS", "many")
    with pytest.raises(InputError, match="EXECUTOR_SLOTS: slots: must be a whole number"):
        load_settings()


def test_a_named_file_must_exist():
    with pytest.raises(InputError, match=r"absent\.toml: cannot be read"):
        load_settings(Path("absent.toml"))


def test_pydantic_stays_unloaded_where_there_is_nothing_to_validate(tmp_path):
    script = """if True:
        import pathlib, sys, executor.config.policy
        from executor.config import load
        load.SYSTEM_FOLDER = pathlib.Path("etc")
        load.load_settings(slots=2)
        sys.exit(any(name.startswith("pydantic") for name in sys.modules))
    """
    environment = os.environ | {"EXECUTOR_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
