"""A repository's services, with a real Redis, in the sandbox and outside it."""

import json
import re
import socket
import subprocess

import pytest

from executor.config.policy import parse_policy
from executor.model.errors import InputError
from tests.support.model_steps import Shell
from tests.support.programs import require
from tests.support.waiting import until

both_ways = pytest.mark.parametrize("sandbox", ["all", "off"])


def service(name, run, ready, **more):
    entries = {"name": name, "run": run, "ready": ready, **more}
    return "[[services]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in entries.items())


class Redis:
    def __init__(self):
        require("redis-server"), require("bwrap")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.cli = f"redis-cli -p {self.port}"

    def service(self, options="", **more):
        run = f"redis-server --bind 127.0.0.1 --port {self.port} {options}"
        return service("redis", run, f"{self.cli} ping", **more)

    def holds(self, key, value):
        return f'test "$({self.cli} get {key})" = "{value}"'


@pytest.fixture
def redis():
    return Redis()


def cleanup_of(job):
    return job["attempts"][-1]["evidence"]["cleanup"]


@both_ways
def test_checks_get_what_setup_gave_a_service_and_nothing_of_the_workers(
    host, make_remote, redis, sandbox
):
    policy = f"setup = ['{redis.cli} set seed 1', 'touch built']\n"
    policy += redis.service('--dir "$EXECUTOR_SERVICE_DIR"', during_setup=True)
    policy += service("app", "test -e built && echo app is up && exec sleep 600", "true")
    remote = make_remote({".executor.toml": policy, ".gitignore": "built\n"})
    host.configure(sandbox=sandbox)
    work = f"{redis.holds('seed', 1)}; {redis.cli} set worker 1; touch code"
    check = f"{redis.holds('seed', 1)} && {redis.holds('worker', '')}"
    job = host.finish(work, repo=remote.url, branch="b", checks=[check], max_attempts=1)
    log = host.log(job["id"])
    assert job["state"] == "succeeded", log
    assert "[executor] output of service app:\napp is up\n" in log
    assert (cleanup_of(job)["verdict"], cleanup_of(job)["killed"]) == ("confirmed", 0)


@both_ways
def test_a_service_may_detach_and_what_it_saves_is_not_work(host, make_remote, redis, sandbox):
    policy = redis.service("--daemonize yes --pidfile ''")
    policy += service("saver", "trap 'touch state; exit' TERM; touch up; sleep 600 & wait", "rm up")
    remote = make_remote({".executor.toml": policy})
    host.configure(sandbox=sandbox)
    work, check = (
        f"{redis.cli} set worker 1; {redis.cli} save; touch code",
        redis.holds("worker", ""),
    )
    job = host.finish(work, repo=remote.url, branch="b", checks=[check], max_attempts=1)
    assert job["state"] == "succeeded", host.log(job["id"])
    assert remote.changed("b") == {"code"}


@both_ways
def test_a_service_that_dies_or_is_never_ready_is_the_cause(host, make_remote, redis, sandbox):
    host.configure(sandbox=sandbox)

    def submit(policy, script="echo launched", **job):
        remote = make_remote({".executor.toml": policy})
        job = {"type": "command", "max_attempts": 1, **job}
        return host.submit(script, repo=remote.url, **job)

    early = submit(service("web", "echo no module; exit 3", "false"))
    never = submit(service("web", "echo warming; sleep 600", "echo refused; false", timeout=1))
    late = submit(redis.service(), f"{redis.cli} shutdown nosave; sleep 600")
    missing = submit(service("idle", "sleep 600", "true"), None, argv=["no-such-program"])
    host.once()
    cause = {job: host.show(job)["error_message"] for job in (early, never, late, missing)}
    assert cause[early] == "The service `web` exited with status 3 before it was ready.\nno module"
    assert cause[never].startswith("The service `web` was not ready after")
    assert cause[never].endswith("warming\nThat command said: refused")
    assert cause[late].startswith("The service `redis` exited with status 0 while it was needed.")
    assert cause[missing].startswith("no-such-program could not be started")
    assert "launched" not in host.log(early) + host.log(never)


def test_a_service_has_no_model_and_runs_for_the_check_on_the_base_too(claude, host, remote, redis):
    show = service(
        "show", 'echo "model: [$ANTHROPIC_BASE_URL]"; touch /tmp/up; sleep 600', "rm /tmp/up"
    )
    check = f"[[checks]]\nname = 'ping'\nrun = '{redis.cli} ping && test ! -e broken'\n"
    remote.commit({".executor.toml": redis.service() + show + check})
    job = claude.finish(Shell(f"{redis.cli} ping && touch broken"))
    job.ended("failed", "check_failed")
    assert job["attempts"][0]["evidence"]["verification"]["checks"][0]["passed_on_base"]
    assert host.log(job.id).count("\nmodel: []\n") == 3


def test_a_service_has_only_its_programs_secrets_and_hides_no_leftover(host, remote):
    require("bwrap")
    (key := host.folder / "key").write_text("a-secret-for-setup")
    key.chmod(0o600)
    show = service(
        "show", 'echo "key: [$KEY]"; touch /tmp/up; sleep 600', "rm /tmp/up", during_setup=True
    )
    remote.commit({".executor.toml": f"setup = ['true']\n{show}"})
    host.configure(f"[repos.app]\nurl = '{remote.url}'\nsecrets.KEY = '{key}'\n", sandbox="all")
    job = host.finish("sleep 600 &", repo="app", type="command")
    in_setup, beside_worker = re.findall(r"^key: \[(.*)]$", host.log(job["id"]), re.MULTILINE)
    assert in_setup not in ("", "a-secret-for-setup")
    assert (beside_worker, cleanup_of(job)["killed"]) == ("", 1)


def test_an_unsandboxed_job_does_not_pass_on_a_neighbours_server(host, make_remote, redis):
    remote = make_remote({".executor.toml": redis.service(timeout=1)})
    host.configure(retry_delay="1h")
    argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(redis.port), "--save", ""]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as neighbour:
        try:
            until(lambda: subprocess.run([*redis.cli.split(), "ping"]).returncode == 0)
            job = host.finish("echo launched", repo=remote.url, type="command")
        finally:
            neighbour.kill()
    assert (job["state"], job["attempts"][0]["error_kind"]) == ("queued", "busy")
    assert "launched" not in host.log(job["id"])


def test_unsandboxed_jobs_take_turns_at_a_port(host, make_remote, redis):
    remote = make_remote({".executor.toml": redis.service("--save ''")})
    work = f'test "$({redis.cli} incr visitors)" = 1'
    jobs = [host.submit(work, repo=remote.url, type="command") for _ in range(3)]
    host.once()
    assert [host.show(job)["state"] for job in jobs] == ["succeeded"] * 3


def test_a_retry_may_mend_a_service_that_the_work_broke(host, make_remote):
    policy = service("web", "test ! -e broken && touch up && sleep 600", "rm up")
    remote = make_remote({".executor.toml": policy})
    work = "touch code; if test -e broken; then rm broken; else touch broken; fi"
    job = host.finish(work, repo=remote.url, branch="b", checks=["true"], resumable=True)
    assert [each["error_kind"] for each in job["attempts"]] == ["setup_failed", None]
    assert remote.changed("b") == {"code"}


@both_ways
def test_a_cancel_ends_a_service_that_ignores_sigterm_and_is_not_ready(host, remote, sandbox):
    require("bwrap")
    stubborn = service("deaf", "trap '' TERM; setsid sleep 600 & sleep 600", "false")
    tables = f"[repos.app]\nurl = '{remote.url}'\n{stubborn.replace('[[', '[[repos.app.')}"
    host.configure(tables, sandbox=sandbox)
    job = host.submit("true", repo="app", type="command")
    host.start()
    host.await_output(job, "service deaf")
    host.ctl("cancel", job)
    ended = host.wait(job)
    assert (ended["state"], cleanup_of(ended)["verdict"]) == ("cancelled", "confirmed")


def test_a_script_that_a_service_runs_counts_as_setups_does(host, make_remote):
    policy = service("stub", "sh stub.sh", "test -e answer")
    files = {"stub.sh": "echo no > answer; sleep 600", ".gitignore": "answer\n"}
    remote = make_remote({".executor.toml": policy.replace("-e", "-s"), **files})
    work = "sed -i s/no/yes/ stub.sh"
    job = host.finish(work, repo=remote.url, branch="b", checks=["grep yes answer"])
    verification = job["attempts"][0]["evidence"]["verification"]
    assert verification["changed_check_files"] == ["stub.sh"]
    assert verification["base_tests_on_change"] == "failed"


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (service("a", "x", "y") * 2, "two services are named 'a'"),
        ("[[services]]\nname = 'a'\nrun = 'x'", r"services\[0\].ready: is required"),
        (service("a", "x", "y", redy="z"), "did you mean 'ready'"),
    ],
)
def test_a_faulty_service_is_refused_with_its_cause(policy, cause):
    with pytest.raises(InputError, match=cause):
        parse_policy(policy.encode())
