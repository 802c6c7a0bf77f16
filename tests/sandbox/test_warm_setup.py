"""Setup is passed over, and kept paths are cloned, only where the checks cannot tell."""

import os
import time

import msgspec
import pytest

from executor.phases import setup_memory
from executor.workspace.worktree import folders
from tests.jobs.test_exact_work import publish
from tests.jobs.test_fresh_checks import policy
from tests.support.programs import require
from tests.support.waiting import until

FILES = {
    "input": "old\n",
    "other": "old\n",
    "src/a.c": "a\n",
    "src/b.c": "b\n",
    ".gitignore": "out\n",
}
# Like a real build, it opens a source only if that is newer than what was made of it.
BUILD = """mkdir -p kept; for f in a b; do
    [ kept/$f -nt src/$f.c ] || { echo compiling $f; sleep 0.02; cp src/$f.c kept/$f; }; done"""
UV_PROJECT = {
    ".gitignore": ".venv\nuv.lock\n__pycache__\n",
    "pyproject.toml": """
        project = { name = "calc", version = "1", requires-python = ">=3.8" }
        build-system = { requires = [], build-backend = "backend", backend-path = ["."] }""",
    "backend.py": """if True:
        import zipfile
        def build_wheel(folder, *_, **__):
            with zipfile.ZipFile(f"{folder}/calc-1-py3-none-any.whl", "w") as wheel:
                wheel.write("input", "calc")
                wheel.writestr("calc-1.dist-info/RECORD", "")
                about = "Metadata-Version: 2.1\\nName: calc\\nVersion: 1"
                wheel.writestr("calc-1.dist-info/METADATA", about)
                wheel.writestr("calc-1.dist-info/WHEEL", "Wheel-Version: 1.0")
            return "calc-1-py3-none-any.whl"
        """,
}


@pytest.fixture
def project(host, make_remote):
    require("bwrap")
    host.configure(sandbox="all")

    def project(setup, check, files=None):
        # A change to a file that setup names makes the kept paths anew, whatever else holds.
        setup = "mkdir -p kept; " + setup.replace("input", "$(printf inp%s ut)")
        parts = policy(setup=[setup], keep=["kept/"], checks=[check])
        return make_remote(FILES | parts | (files or {}))

    return project


def lines(host, job, start):
    return [line for line in host.log(job["id"]).splitlines() if line.startswith(start)]


def setups(host, job):
    assert job["state"] == "succeeded", host.log(job["id"])
    return len(lines(host, job, "[executor] setup: "))


def test_setup_runs_again_only_for_what_it_reads_or_when_its_run_no_longer_stands(host, project):
    cached = 'mkdir -p "$CARGO_HOME"; date +%N > "$CARGO_HOME/fetched"'
    check = 'cmp input kept/input && test -e "$CARGO_HOME/fetched"'
    remote = project(f"cp input kept/; {cached}", check)
    host.start()

    def run(script, **job):
        return setups(host, publish(host, remote, script, branch=f"b{time.time_ns()}", **job))

    edit = "echo new > other"
    assert run(edit) == 1
    assert run(f"{edit}; echo bent > kept/input") == 0
    assert run("echo new > input") == 1
    assert run(edit) == 0
    assert run(edit, env={"FLAVOUR": "other"}) == 1
    assert run(edit) == 1
    next(host.home.repos.glob("*/packages/current")).unlink()
    assert run(edit) == 1
    remote.commit({"input": "moved\n"})
    assert run(edit) == 1

    path = next(host.home.repos.glob(f"*/worktrees/*/{setup_memory.FILE}"))
    memory = msgspec.msgpack.decode(path.read_bytes())
    memory["last_run"]["ended_at"] -= setup_memory.LASTS
    path.write_bytes(msgspec.msgpack.encode(memory))
    assert run(edit) == 1


@pytest.mark.parametrize(
    ("setup", "script", "check"),
    [
        ("git show HEAD:input > kept/x", "echo new > input", "grep new kept/x"),
        ("ln -f input kept/x", "echo new > input", "grep new kept/x"),
        ("test -e added && touch kept/x; true", "touch added", "ls kept/x"),
        ("test -s input || touch kept/x", ": > input", "ls kept/x"),
        ("test -x input && touch kept/x; true", "chmod +x input", "ls kept/x"),
        ("find . -name 'inp?t' -printf %s > kept/x", "echo longer > input", "grep 7 kept/x"),
        ("python3 -I size.py > kept/x", "echo longer > input", "grep 7 kept/x"),
        ("chmod 600 input", "echo new > input", "stat -c %a input | grep 600"),
        ("mkdir -p ~/tool", "echo new > input", "touch ~/tool/log"),
        ("touch out", "echo new > input", "ls out"),
        ("touch ~/tool", "echo new > input", "ls ~/tool"),
        ('touch "$EXECUTOR_ARTIFACTS/x"', "echo new > input", 'ls "$EXECUTOR_ARTIFACTS/x"'),
        ("git config own.tool yes", "echo new > input", "git config own.tool"),
    ],
)
def test_the_checks_find_all_that_setup_would_make_of_the_commit(
    host, project, setup, script, check
):
    remote = project(setup, check, {"size.py": "import os; print(os.stat('input').st_size)"})

    assert setups(host, publish(host, remote, script)) >= 2


def test_a_generated_file_that_was_edited_by_hand_does_not_pass(host, project):
    remote = project("echo old > kept/new; mv kept/new input", "grep new input")

    assert publish(host, remote, "echo new > input")["error_kind"] == "stale_evidence"


@pytest.mark.parametrize("sandbox", ["all", "off"])
def test_a_build_that_overlooks_a_changed_file_is_made_afresh(host, project, sandbox):
    host.configure(sandbox=sandbox)
    remote = project("test -e kept/x || cp input kept/x", "grep old kept/x")
    host.start()

    assert publish(host, remote, "echo new > input")["error_kind"] == "check_failed"
    remote.commit({"input": "new\n"})
    assert publish(host, remote, "echo new > other", branch="c")["error_kind"] == "check_failed"


@pytest.mark.parametrize("sandbox", ["all", "off"])
@pytest.mark.parametrize("kept", ["kept", "kept/.venv"])
@pytest.mark.parametrize(
    ("build", "script", "check"),
    [
        ('test -e x || cp "$S"/src/a.c x', "echo new > src/a.c", "grep new x"),
        ('test -e x || ls "$S"/src > x', "touch src/new.c", "grep new x"),
        ('test -e x || ls "$S"/src > x', "rm src/a.c", "! grep a.c x"),
    ],
)
def test_kept_paths_of_any_kind_go_if_setup_overlooks_a_change(
    host, make_remote, sandbox, kept, build, script, check
):
    require("bwrap")
    host.configure(sandbox=sandbox)
    files = policy(setup=["sh build.sh"], keep=[f"{kept}/"], checks=[f"cd {kept} && {check}"])
    files["build.sh"] = f"S=$PWD; mkdir -p {kept}; cd {kept}; {build.replace('a.c', '$(echo a).c')}"

    assert setups(host, publish(host, make_remote(FILES | files), script)) >= 2


@pytest.mark.parametrize("sandbox", ["all", "off"])
def test_what_was_built_from_a_header_or_a_schema_goes_when_that_changes(host, project, sandbox):
    host.configure(sandbox=sandbox)
    remote = project('touch "kept/$(cat input)"', 'test "$(ls kept)" = new')

    assert setups(host, publish(host, remote, "echo new > input")) == 2


@pytest.mark.parametrize(
    ("sandbox", "including"),
    [
        ("all", '#include "a.c"'),
        ("off", "  #  include <src/a.c>\r"),
        ("off", '#define PART "../src/a.c"\n#include PART'),
    ],
)
def test_what_was_built_from_an_included_source_goes_when_that_changes(
    host, make_remote, sandbox, including
):
    require("bwrap")
    require("make")
    require("cc")
    host.configure(sandbox=sandbox)
    files = {
        "Makefile": "CPPFLAGS = -I.\nprogram: src/a.o src/b.o\n\t$(CC) -o program src/b.o\n",
        "src/a.c": "int status = 0;\n",
        "src/b.c": f"{including}\nint main(void) {{ return status; }}\n",
    }
    parts = policy(setup=["make"], keep=["*.o", "/program"], checks=["make && ./program"])
    remote = make_remote(files | parts)

    job = publish(host, remote, "echo 'int status = 1;' > src/a.c")

    assert (job["state"], job["attempts"][0]["error_kind"]) == ("failed", "check_failed")


@pytest.mark.parametrize("sandbox", ["all", "off"])
@pytest.mark.parametrize("keep", [[".venv/"], []])
def test_uv_builds_the_project_from_the_commit(host, make_remote, tmp_path, sandbox, keep):
    require("bwrap")
    require("uv")
    host.configure(sandbox=sandbox)
    cache = f"export UV_CACHE_DIR={tmp_path}/uv; " if sandbox == "off" else ""
    setup = f"{cache}uv venv --allow-existing -p python3 && uv sync --offline --no-editable"
    files = policy(setup=[setup], keep=keep, checks=["cmp input .venv/lib/*/site-packages/calc"])
    remote = make_remote(FILES | files | UV_PROJECT)
    host.start()

    for number, script in enumerate(("echo new > input", "echo new > other")):
        job = publish(host, remote, script, branch=f"b{number}")
        assert job["state"] == "succeeded", host.log(job["id"])


def test_a_kept_folder_keeps_its_mode_whatever_a_worker_does_to_it(host, project):
    setup = "mkdir -m 700 kept/a kept/b; touch kept/a/x kept/b/x"
    remote = project(setup, 'test "$(stat -c %a kept/a kept/b | xargs)" = "700 700" && ls kept/a/x')

    job = publish(host, remote, "chmod 777 kept/a; rm -r kept/b; echo new > other")

    assert setups(host, job) == 1


@pytest.mark.parametrize("asking", ["echo $EXECUTOR_BRANCH", "git branch --show-current"])
def test_a_setup_that_asks_about_the_job_runs_for_each(host, project, asking):
    files = {"stamp.sh": f"{asking} > kept/x"}
    remote = project("sh stamp.sh", 'grep -x "$EXECUTOR_BRANCH" kept/x', files)

    for branch in ("one", "two"):
        assert setups(host, publish(host, remote, "echo new > other", branch=branch)) == 2


def test_a_changed_source_is_built_once_for_the_worker_and_once_for_the_checks(host, project):
    check = "cmp src/a.c kept/a && cmp src/b.c kept/b && git diff-index --exit-code HEAD"
    remote = project(BUILD, check, {"build.sh": BUILD})
    host.start()
    publish(host, remote, "echo 1 >> src/a.c")

    job = publish(host, remote, "cmp src/a.c kept/a; echo 2 >> src/b.c; sh build.sh", branch="next")

    assert job["state"] == "succeeded", host.log(job["id"])
    assert lines(host, job, "compiling") == ["compiling b"] * 2
    assert remote.changed("next") == {"src/b.c"}


def test_an_edit_that_keeps_a_restored_files_size_and_time_is_still_seen(host, project):
    remote = project(BUILD, "cmp src/a.c kept/a")
    host.start()
    publish(host, remote, "echo 1 >> src/a.c")

    script = "cp -p src/a.c /tmp/was; echo z > src/a.c; touch -r /tmp/was src/a.c"
    assert publish(host, remote, script, branch="next")["state"] == "succeeded"
    assert remote.read("next", "src/a.c") == "z"


@pytest.mark.parametrize(
    ("binary", "installs"), [("", 0), ("printf '\\0%s' \"$PWD\" > kept/so", 1)]
)
def test_a_second_slot_starts_from_the_firsts_kept_paths_if_they_can_be_moved(
    host, project, binary, installs
):
    install = f"""test -e kept/link || {{ echo installing; (cd kept; seq 40 | xargs touch)
        echo "$PWD" > kept/script; ln -s "$PWD/"input kept/link; {binary or "true"}; }}"""
    check = 'grep -Fx "$PWD" kept/script && grep new kept/link && test ! -s kept/40'
    remote = project(install, check)
    host.start()
    holding = "echo bent > kept/40; echo holding; sleep 60"
    host.await_output(first := host.submit(holding, repo=remote.url), "holding")

    second = publish(host, remote, "echo new > input; echo bent > kept/40")

    assert second["state"] == "succeeded", host.log(second["id"])
    assert len(lines(host, second, "installing")) == installs
    host.ctl("cancel", first)
    host.wait(first)
    assert publish(host, remote, "echo new > input", branch="c")["state"] == "succeeded"


def test_a_folder_that_was_clean_is_searched_again_once_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "SETTLED_NS", 0)
    (deep := tmp_path / "tree/a/b").mkdir(parents=True)
    (deep / "file").touch()
    search, tracked = folders.Folders(tmp_path / "tree", tmp_path), {"a/b/file"}

    def has_ticked():
        (tmp_path / "clock").touch()
        return (tmp_path / "clock").stat().st_ctime_ns > deep.stat().st_ctime_ns

    until(has_ticked, what="the file system's clock")
    assert search.strays(tracked, ()) == []
    assert search.strays({"a/other"}, ()) == ["a/b"]
    assert search.strays(tracked, ()) == []

    before = deep.stat()
    os.mkfifo(deep / ".gitignore")
    (deep / "stray").touch()
    os.utime(deep, ns=(before.st_atime_ns, before.st_mtime_ns))
    search.remove_traps()
    assert search.strays(tracked, ()) == ["a/b/stray"]


@pytest.mark.parametrize(
    "meddling", ["echo x > kept/a/b/file", "touch kept/a/b/more", "rm -r kept/a", "touch kept/a/b"]
)
def test_kept_folders_get_back_the_times_that_setup_left(host, project, meddling):
    make = "mkdir -p kept/a/b; touch kept/a/b/file; touch -d @1000 kept/a/b kept/a kept"
    check = 'test "$(stat -c %Y kept kept/a kept/a/b | sort -u)" = 1000'
    remote = project(f"[ -e kept/a ] || {{ {make}; }}", check)
    host.start()
    job = publish(host, remote, f"{meddling}; echo new > added")
    assert setups(host, job) == 2
