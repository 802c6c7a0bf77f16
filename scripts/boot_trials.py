"""What scripts/boot-systemd tries inside its guest, as root. It must never run on a real host."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

USER = "builder"
HOME = Path("/srv/100% executor $HOME")
CONFIG = Path("/srv/the settings.toml")
SETTINGS = 'slots = 3\ngrace = "2s"\nmemory_limit = "100MiB"\nprocess_limit = 40\ncpu_limit = 1\n'
DRAIN = 8
TRIALS = []


def trial(function):
    TRIALS.append(function)
    return function


def run(*argv, check=True):
    done = subprocess.run([*map(str, argv)], capture_output=True, text=True, cwd="/", check=False)
    assert not (check and done.returncode), done
    return done.stdout.strip()


def as_user(*argv):
    bare = ("HOME=/home/builder", "PATH=/usr/local/bin:/usr/bin", "XDG_RUNTIME_DIR=/run/user/1000")
    return run(
        "setpriv", "--reuid=1000", "--regid=1000", "--init-groups", "env", "-i", *bare, *argv
    )


def until(condition, timeout=120):
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.3)
    return value


def unit(name):
    return run("systemctl", "show", "--value", "-p", name, "executor")


def submit(script, *options):
    return as_user(
        "executor-ctl", "submit", "--max-attempts=1", *options, "--", "sh", "-ec", script
    )


def show(job):
    return json.loads(as_user("executor-ctl", "show", "--json", job))


def ended(job):
    return until(lambda: (view := show(job))["state"] not in ("queued", "running") and view)


def first_attempt(job):
    return until(lambda: (tried := show(job)["attempts"]) and tried[0]["error_kind"] and tried[0])


def running(script, *options):
    job = submit(script.replace("READY", "echo under way"), *options)
    until(lambda: any("under way\n" in log.read_text() for log in HOME.glob(f"logs/{job}.1.log")))
    return job


def gated():
    gate = Path(f"/tmp/gate{time.monotonic_ns()}")
    return running(f"READY; until [ -e {gate} ]; do sleep 0.3; done"), gate


def succeeds(job):
    assert (view := ended(job))["state"] == "succeeded", view


def fails_alone(script, cause):
    bystander, gate = gated()
    view = ended(submit(script))
    gate.touch()
    assert view["error_kind"] == "over_limit" and cause in view["error_message"], view
    succeeds(bystander)


def prepare():
    run("useradd", "-m", "-u", 1000, USER)
    CONFIG.write_text(SETTINGS)
    origin, work = "/home/builder/origin", "/home/builder/work"
    identity = ("-c", "user.name=builder", "-c", "user.email=builder@localhost")
    as_user("git", "init", "--bare", "-b", "main", origin)
    as_user("git", "clone", origin, work)
    as_user("git", "-C", work, *identity, "commit", "--allow-empty", "-m", "first")
    as_user("git", "-C", work, "push", "origin", "HEAD:main")
    install("--drain-timeout", DRAIN)
    # The watchdog's minute is shortened; nothing else differs from the installed unit.
    (drop_ins := Path("/etc/systemd/system/executor.service.d")).mkdir()
    (drop_ins / "watchdog.conf").write_text("[Service]\nWatchdogSec=15\n")
    run("systemctl", "daemon-reload")


def install(*options):
    run(
        "executor",
        "--home",
        HOME,
        "--config",
        CONFIG,
        "install-service",
        "--run-as",
        USER,
        *options,
    )


@trial
def start():
    assert (unit("UnitFileState"), unit("ActiveState")) == ("enabled", "active")
    until(lambda: unit("StatusText") == "Running: 0 of 3 slots in use.")
    assert json.loads(run("executor-ctl", "status", "--json"))["home"] == str(HOME)


@trial
def job():
    own = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
    succeeds(submit(f"""grep /attempt- /proc/self/cgroup; grep -x '100000 100000' {own}/cpu.max
        touch ~/work/written; test -z "$NOTIFY_SOCKET"; (setsid sleep 999 &)"""))  # fmt: skip
    assert not list(Path("/sys/fs/cgroup/system.slice/executor.service").glob("attempt-*"))


@trial
def bubblewrap():
    sandbox = "bwrap --unshare-user --unshare-pid --ro-bind / / --proc /proc --dev /dev"
    succeeds(submit(f"grep 'NoNewPrivs:.1' /proc/self/status; {sandbox} sh -c 'test $$ = 2'"))


@trial
def memory_limit():
    fails_alone("python3 -c 'b\"x\" * 2**29'", "memory limit of 100 MiB")


@trial
def process_limit():
    fails_alone("for n in $(seq 99); do sleep 999 & done", "limit on processes")


@trial
def drain():
    job, gate = gated()
    as_user("executor-ctl", "stop", "--no-wait")
    until(lambda: unit("StatusText").startswith("Draining"))
    gate.touch()
    until(lambda: unit("SubState") == "dead")  # One that restarts is in `auto-restart` instead.
    assert unit("Result") == "success"
    succeeds(job)


@trial
def systemctl_stop():
    script = "test -e edit && exit; echo kept >edit; READY; sleep 999"
    options = ("--type=implement", "--repo=/home/builder/origin", "--branch=night", "--check=true")
    job = running(script, *options)
    CONFIG.write_text("broken while it runs")
    began = time.monotonic()
    run("systemctl", "stop", "executor")
    CONFIG.write_text(SETTINGS)
    assert time.monotonic() - began >= DRAIN and unit("Result") == "success"
    assert first_attempt(job)["error_kind"] == "shutdown"
    run("systemctl", "start", "executor")
    succeeds(job)
    assert as_user("git", "-C", "/home/builder/origin", "show", "night:edit") == "kept"


@trial
def crash():
    job = running("(env -i setsid sh -c 'trap \"\" TERM; sleep 999' &); READY; sleep 999")
    os.kill(int(unit("MainPID")), signal.SIGKILL)
    until(lambda: unit("NRestarts") == "1" and unit("ActiveState") == "active")
    attempt = first_attempt(job)
    assert attempt["evidence"]["cleanup"]["verdict"] == "confirmed", attempt
    assert "sleep 999" not in run("systemd-cgls", "--full", "--no-pager")


@trial
def watchdog():
    os.kill(frozen := int(unit("MainPID")), signal.SIGSTOP)
    until(lambda: int(unit("MainPID")) not in (0, frozen) and unit("ActiveState") == "active")
    assert "Watchdog timeout" in run("journalctl", "-u", "executor")


@trial
def bad_settings():
    CONFIG.write_text("slots = 0\n")
    run("systemctl", "reload", "executor")
    until(lambda: "keeping the old settings" in run("journalctl", "-u", "executor", "-p", "err"))
    run("systemctl", "restart", "executor", check=False)
    assert (unit("SubState"), unit("ExecMainStatus")) == ("failed", "2")


@trial
def timer():
    run("systemctl", "stop", "executor")
    install("--timer", "--every", "3s")
    run("sh", "-c", "systemctl daemon-reload && systemctl restart executor-once.timer")
    assert unit("UnitFileState") == "disabled"
    succeeds(submit("grep executor-once.service/attempt- /proc/self/cgroup"))
    until(lambda: "Finished" in run("journalctl", "-u", "executor-once"))
    succeeds(submit("true"))
    run("systemctl", "stop", "executor-once.timer", "executor-once")


@trial
def user_unit():
    run("systemctl", "stop", "executor")
    as_user("executor", "install-service", "--user")
    run("loginctl", "enable-linger", USER)
    until(lambda: Path("/run/user/1000/bus").exists())
    succeeds(submit("grep 'user@1000.*/attempt-' /proc/self/cgroup"))
    bubblewrap()
    memory_limit()
    as_user("systemctl", "--user", "stop", "executor")


def passes(function):
    began = time.monotonic()
    try:
        CONFIG.write_text(SETTINGS)
        run("systemctl", "start", "executor")
        function()
    except Exception:
        print("FAILED", function.__name__, traceback.format_exc())
        print(run("journalctl", "-n", 25, "-o", "cat"))
        return False
    print(f"ok     {function.__name__} ({time.monotonic() - began:.0f}s)")
    return True


def main(names):
    if "systemd.unit=trials.service" not in shlex.split(Path("/proc/cmdline").read_text()):
        sys.exit("This changes the system. Run scripts/boot-systemd, which gives it a guest.")
    by_name = {function.__name__: function for function in TRIALS}
    chosen = [by_name[name] for name in names or by_name]
    print(run("systemctl", "--version").splitlines()[0], "on Linux", os.uname().release)
    prepare()
    results = [passes(function) for function in chosen]
    print(run("journalctl", "-u", "executor", "-n", 15, "--no-hostname"))
    print("All trials passed." if all(results) else f"{results.count(False)} failed.")


if __name__ == "__main__":
    main(sys.argv[1:])
