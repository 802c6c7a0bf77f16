"""What a job can reach. Every probe also runs with no sandbox, where it must get through."""

import os
import shlex
import sys

import pytest

from executor.config.home import Home
from tests.support.programs import require

CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"


@pytest.fixture(autouse=True)
def bubblewrap():
    require("bwrap")


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("made-up\n")
    return path


def command(*words):
    return shlex.join(map(str, words))


def probing(probes, who="worker"):
    tries = (f"if ({p}) >/dev/null 2>&1; then echo {who}-got:{n}; fi" for n, p in probes.items())
    return "; ".join(tries)


def got(log, who="worker"):
    return {line.split(":")[1] for line in log.splitlines() if line.startswith(f"{who}-got:")}


def repo_table(name, remote, **lists):
    rows = (f"{key} = {list(map(str, values))!r}\n" for key, values in lists.items())
    return f"[repos.{name}]\nurl = {remote.url!r}\n{''.join(rows)}"


@pytest.mark.parametrize("sandbox", ["all", "off"])
def test_setup_worker_and_checks_reach_only_their_own_places(host, remote, sandbox):
    home = host.home
    home.create()
    mirror = f"{command(home.repos)}/*/mirror.git"
    own = {
        "tree": "touch probe && rm probe",
        "home": 'touch "$HOME/probe"',
        "tmp": 'rm "$(mktemp)"',
        "artifacts": 'touch "$EXECUTOR_ARTIFACTS/probe"',
        "history": "git log origin/main",
    }
    walled = {
        "settings": command("cat", host.config),
        "queue": command("test", "-r", home.database),
        "log": command("cat", plant(home.log(99, 1))),
        "other-home": command("cat", plant(home.homes / "99/.netrc")),
        "ssh": command("cat", plant(host.user_home / ".ssh/id_ed25519")),
        "remote": command("ls", remote.path),
        "socket": command(sys.executable, "-ISc", CONNECT, home.control_socket),
        "signal": command("kill", "-0", os.getpid()),
        "process": command("cat", f"/proc/{os.getpid()}/cmdline"),
        "write-home": command("touch", home.path / "probe"),
        "write-mirror": f"cd {mirror} && touch probe",
        "write-index": "test -w ../git/index",
        "write-launcher": 'test -w "${PATH%%:*}"',
        "write-outputs-parent": 'touch "$EXECUTOR_ARTIFACTS/../../probe"',
    }
    probes = own | walled
    dropped = host.folder / "dropped"
    setup = probing(probes, "setup")
    host.configure(f"{repo_table('r', remote)}setup = ['''{setup} ''']\n", sandbox=sandbox)
    host.start()

    job = host.finish(
        f"{probing(probes)}; touch new; {command('touch', dropped)} || true",
        repo="r",
        branch="b",
        checks=[{"name": "probe", "run": probing(probes, "check")}],
    )

    assert job["state"] == "succeeded", job
    for who in ("setup", "worker", "check"):
        assert got(host.log(job["id"]), who) == set(own if sandbox == "all" else probes), who
    assert dropped.exists() == (sandbox == "off")


@pytest.mark.parametrize("sandbox", ["all", "off"])
def test_no_credential_or_descriptor_of_the_supervisors_is_inherited(host, sandbox):
    names = ["SSH_AUTH_SOCK", "GH_TOKEN", "PGPASSWORD", "EXECUTOR_SCOPE"]
    host.env |= dict.fromkeys(names, "made-up-key") | {"WANTED": "passed-on"}
    host.configure(sandbox=sandbox, pass_env=["WANTED", "SSH_AUTH_SOCK", "EXECUTOR_SCOPE"])
    parents = {"parent": "grep -q made-up-key /proc/$PPID/environ"}
    job = host.submit(f"env; ls -l /proc/$$/fd; {probing(parents)}")

    with plant(host.folder / "held-open").open() as held:
        host.once(pass_fds=[held.fileno()])

    log = host.log(job)
    assert "WANTED=passed-on" in log
    assert not [word for word in (*names, "held-open") if word in log]
    assert got(log) == (set() if sandbox == "all" else {"parent"})


@pytest.mark.parametrize("disk", ["host0/disk", "disk"], ids=["into the mount", "out of it"])
def test_mounts_nest_and_show_neither_a_linked_home_nor_the_settings(host, remote, disk):
    top = host.folder
    (top.parent / disk).mkdir()
    (top / "link").symlink_to(top.parent / disk)
    host.home = Home(top / "link/home")
    host.env["EXECUTOR_HOME"] = str(host.home.path)
    host.home.create()
    fixed = plant(top / "shared/fixed/file").parent
    (top / "data").symlink_to(plant(top.parent / "elsewhere/file").parent)
    table = repo_table(
        "r", remote, mounts=[top, fixed, top / "data"], writable_mounts=[fixed.parent]
    )
    host.configure(table, sandbox="all")
    allowed = {
        "read": command("cat", fixed / "file"),
        "read-link": command("cat", top / "data/file"),
        "write": command("touch", top / "shared/new"),
    }
    probes = allowed | {
        "write-outer": command("touch", top / "new"),
        "write-inner": command("touch", fixed / "new"),
        "settings": command("grep", "slots", host.config),
        "queue": command("test", "-r", host.home.database),
        "real-queue": command("test", "-r", host.home.database.resolve()),
    }

    for sandbox, expected in (("all", allowed), ("off", probes)):
        host.configure(table, sandbox=sandbox)
        job = host.finish(f"{probing(probes)}; touch new", repo="r", branch=sandbox)
        assert job["state"] == "succeeded", job
        assert got(host.log(job["id"])) == set(expected)


def test_a_mount_that_cannot_be_made_safely_is_named_and_the_job_does_not_run(host, make_remote):
    shared = host.folder / "shared"
    shared.mkdir()
    (shared / "data").symlink_to(host.user_home)
    cases = {
        "does not exist": {"mounts": [host.folder / "missing"]},
        "of its own": {"mounts": ["/"]},
        "link in a writable mount": {"mounts": [shared / "data"], "writable_mounts": [shared]},
    }
    tables = (repo_table(f"r{n}", make_remote(), **c) for n, c in enumerate(cases.values()))
    host.configure("".join(tables), sandbox="all")
    jobs = [host.submit("echo launched$?", repo=f"r{n}", max_attempts=1) for n in range(3)]

    host.once(code=None)

    for job, (cause, case) in zip(jobs, cases.items(), strict=True):
        assert f"{case['mounts'][0]} cannot be mounted" in str(host.show(job))
        assert cause in str(host.show(job))
        assert "launched0" not in host.log(job)


def test_what_only_the_agent_needs_is_not_shown_to_the_checks_that_run_after_it(host, remote):
    require("bwrap")
    script = host.folder / "agent.sh"
    script.write_text("echo 1 > new\n")
    host.configure(f'[agents.mine]\nargv = ["sh", "{script}"]\n')

    job = host.finish(repo=remote.url, agent="mine", prompt="go", checks=[f"! test -e {script}"])

    assert job["state"] == "succeeded"
