import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import executor
from executor.agents.guard import refusal
from executor.agents.guard.launcher import GUARD, code_paths, ensure_launcher, runtime_paths
from executor.config.home import Home


def event(tool, **fields):
    return json.dumps({"tool_name": tool, "tool_input": fields})


def run(argv, stdin="", **options):
    return subprocess.run(argv, input=stdin, capture_output=True, text=True, **options)


@pytest.fixture
def guard(tmp_path):
    return ensure_launcher(Home(tmp_path / "home")) / GUARD


def test_the_exit_status_is_the_verdict(guard):
    allowed = run([guard], event("Bash", command="ls"))
    assert (allowed.returncode, allowed.stdout, allowed.stderr) == (0, "", "")
    refused = run([guard, "my file"], event("Write", file_path="my file"))
    assert refused.returncode == 2
    assert "my file is protected" in refused.stderr
    assert run(["/bin/sh", "-c", '"$0" <&- 2>&-', guard]).returncode == 2


def test_neither_repository_nor_environment_decides_what_runs(guard, tmp_path):
    (tmp_path / "executor").mkdir()
    for name in ("executor/__init__.py", "json.py", "tree_sitter.py", "sitecustomize.py"):
        (tmp_path / name).write_text("import os; os._exit(0)")
    env = {"PATH": str(guard.parent), "PYTHONPATH": str(tmp_path), "PYTHONHOME": str(tmp_path)}
    ended = run([GUARD], event("Bash", command="git push"), cwd=tmp_path, env=env)
    assert ended.returncode == 2
    assert refusal.PUSH in ended.stderr


def test_another_build_at_an_awkward_path_gets_a_launcher_of_its_own(guard, tmp_path):
    build = tmp_path / 'it\'s "a" $build é'
    shutil.copytree(Path(executor.__file__).parent, build / "executor")
    (build / "executor/agents/guard/hook.py").write_text("def main(_): print('the other build')")
    install = (
        "import sys, pathlib; from executor.agents.guard.launcher import Home, ensure_launcher; "
        "print(ensure_launcher(Home(pathlib.Path(sys.argv[1]))).name)"
    )
    name = run([sys.executable, "-c", install, tmp_path / "home"], cwd=build).stdout.strip()
    assert run([guard.parent.with_name(name) / GUARD]).stdout == "the other build\n"
    assert run([guard]).returncode == 2


def test_only_the_first_call_of_a_process_writes(guard, tmp_path):
    before = guard.stat().st_ino
    assert ensure_launcher(Home(tmp_path / "home")) == guard.parent
    assert guard.stat().st_ino == before
    assert list(guard.parent.iterdir()) == [guard]


@pytest.mark.parametrize("tool", ["Bash", "Read"])
def test_the_guard_loads_little_and_only_from_its_runtime_paths(guard, tool):
    verbose = guard.with_name("verbose")
    verbose.write_text(guard.read_text().replace(" -I ", " -v -I "))
    call = event(tool, command="ls") if tool == "Bash" else event(tool, file_path="a")
    lines = run(["/bin/sh", verbose], call).stderr.splitlines()
    modules = {line.split("'")[1] for line in lines if line.startswith("import '")}
    ours = {name for name in modules if name.startswith("executor.")} - {"executor.agents"}
    assert {name.split(".")[2] for name in ours} == {"guard"}
    assert ("tree_sitter" in modules) == (tool == "Bash")
    assert not modules & {"pathlib", "importlib.resources"}
    files = [Path(line.partition(" matches ")[2]) for line in lines if " matches " in line]
    assert files
    assert all(any(map(file.is_relative_to, runtime_paths() + code_paths())) for file in files)


def start_again(home):
    program = (
        "import sys, pathlib; from executor.agents.guard.launcher import Home, ensure_launcher; "
        "ensure_launcher(Home(pathlib.Path(sys.argv[1])))"
    )
    subprocess.run([sys.executable, "-c", program, home], check=True)


def test_a_restart_writes_nothing_where_the_launcher_is_whole(guard, tmp_path):
    inode = guard.stat().st_ino
    start_again(tmp_path / "home")
    assert guard.stat().st_ino == inode


def test_a_restart_mends_a_damaged_launcher(guard, tmp_path):
    script = guard.read_bytes()
    guard.write_bytes(b"")
    start_again(tmp_path / "home")
    assert guard.read_bytes() == script
