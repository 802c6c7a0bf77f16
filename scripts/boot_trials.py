"""What scripts/boot-systemd tries inside its guest, as root. It must never run on a real host."""

import http.server
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

USER = "builder"
HOME = Path("/srv/100% executor $HOME")
CONFIG = Path("/srv/the settings.toml")
SETTINGS = 'slots = 3\ngrace = "2s"\nmemory_limit = "100MiB"\nprocess_limit = 40\ncpu_limit = 1\n'
DRAIN = 8
GIT_JOB, ORIGIN = ("--type=implement", "--check=true"), "--repo=/home/builder/origin"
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


def until(condition, timeout=300):
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.3)
    return value


def unit(name, service="executor"):
    return run("systemctl", "show", "--value", "-p", name, service)


def reconfigure(more):
    CONFIG.write_text(SETTINGS + more)
    as_user("executor-ctl", "reload")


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
    run("systemctl", "daemon-reload")


def install(*options, home=HOME, config=CONFIG):
    place = ("--home", home, "--config", config)
    run("executor", *place, "install-service", "--run-as", USER, *options)


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def listen():
    """Starts a web server on the guest's loopback, and returns its port."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), QuietHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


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
def sandbox():
    forwarded, named, closed = listen(), listen(), listen()
    with Path("/etc/hosts").open("a") as hosts:
        hosts.write("127.0.0.1 mirror.test\n")
    reconfigure(
        f'sandbox = "all"\nforward_ports = [{forwarded}]\nallow_hosts = ["mirror.test:{named}"]\n'
    )
    script = f"""
        get() {{ python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' "$1"; }}
        test ! -e /home/builder/work; grep 'NoNewPrivs:.1' /proc/self/status
        get http://127.0.0.1:{forwarded}/; get http://mirror.test:{named}/
        (unset http_proxy HTTP_PROXY all_proxy ALL_PROXY; get http://mirror.test:{named}/)
        if get http://127.0.0.1:{closed}/ || get http://other.test:{named}/; then exit 1; fi
        echo reached >reached"""
    job = submit(script, *GIT_JOB, ORIGIN, "--branch=sandboxed")
    succeeds(job)
    evidence = show(job)["attempts"][0]["evidence"]
    assert evidence["sandboxed"], evidence
    assert f"other.test:{named}" in evidence["network"]["refused"], evidence
    assert as_user("git", "-C", "/home/builder/origin", "show", "sandboxed:reached") == "reached"


@trial
def restart():
    plain, gate = gated()
    doomed = running("READY; sleep 999")
    (shared := Path("/srv/shared")).mkdir()
    repo = f'[repos.app]\nurl = "/home/builder/origin"\nmounts = ["{shared}"]\n'
    reconfigure(f'sandbox = "all"\n{repo}')
    asks = """echo '{"tool_name": "Bash", "tool_input": {"command": "ls"}}' | executor-guard"""
    script = f"READY; until [ -e {shared}/go ]; do sleep 0.3; done; {asks}; touch new"
    confined = running(script, *GIT_JOB, "--repo=app", "--branch=upgraded")
    before = unit("MainPID"), unit("NRestarts")
    [source] = Path("/usr/local/lib").glob("python3*/dist-packages/executor/__init__.py")
    source.write_text(re.sub(r'__version__ = ".*"', '__version__ = "99"', source.read_text()))
    CONFIG.write_text(SETTINGS + repo)

    assert "version 99." in as_user("executor-ctl", "restart")

    as_user("executor-ctl", "cancel", doomed)
    assert ended(doomed)["state"] == "cancelled"
    until(lambda: unit("StatusText") == "Running: 2 of 3 slots in use.")
    fed_at = unit("WatchdogTimestampMonotonic")
    until(lambda: unit("WatchdogTimestampMonotonic") != fed_at)
    for each in (gate, shared / "go"):
        each.touch()
    succeeds(plain)
    succeeds(confined)
    memory_limit()
    assert (unit("MainPID"), unit("NRestarts")) == before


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
    job = running(script, *GIT_JOB, ORIGIN, "--branch=night", "--resumable")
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
def server():
    home, config = Path("/srv/the server"), Path("/srv/server.toml")
    config.touch()
    install("--server", "--bind=127.0.0.1:8642", home=home, config=config)
    run("sh", "-c", "systemctl daemon-reload && systemctl restart executor-server")

    def settings(name, role):
        token = as_user(
            "executor", "--home", home, "--config", config, "token", "create", name, role
        )
        return (
            f'queue = "http://127.0.0.1:8642"\ntoken = "{token}"\ntrusted_submitters = ["desk"]\n'
        )

    (desk := Path("/srv/desk.toml")).write_text(settings("desk", "--role=submit"))
    ctl = ("executor-ctl", "--home", "/home/builder/desk", "--config", desk)
    CONFIG.write_text(SETTINGS + settings("host", "--role=host"))
    try:
        run("systemctl", "restart", "executor")
        until(lambda: "running" in run(*ctl, "hosts", check=False))
        as_user("executor-ctl", "restart")
        os.kill(int(unit("MainPID", "executor-server")), signal.SIGKILL)
        until(
            lambda: unit("NRestarts", "executor-server") == "1" and run(*ctl, "hosts", check=False)
        )
        job = as_user(*ctl, "submit", "--", "echo", "through the server")
        as_user(*ctl, "wait", "--timeout=5m", job)
        assert "through the server" in as_user(*ctl, "logs", job)
    finally:
        run("systemctl", "stop", "executor")
        run("systemctl", "stop", "executor-server")
    assert unit("Result", "executor-server") == "success"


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
        reconfigure("")
        function()
    except Exception:
        print("FAILED", function.__name__, traceback.format_exc())
        print(run("journalctl", "-n", 25, "-o", "cat"))
        for log in sorted(HOME.glob("logs/*.log"), key=os.path.getmtime)[-1:]:
            print(log.read_text()[-3000:])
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
