"""What a worker is given, and what is kept of it."""

import os
import signal

from tests.support.children import ending, python


def test_the_environment_is_an_allow_list(host, remote):
    withheld = ["SSH_AUTH_SOCK", "NOTIFY_SOCKET", "EXECUTOR_SCOPE"]
    host.configure(pass_env=["WANTED", *withheld])
    host.env |= dict.fromkeys([*withheld, "GH_TOKEN", "DATABASE_URL"], str(host.folder / "secret"))
    host.env["WANTED"] = "yes"
    plain = host.submit(argv=["env"], env={"OWN": "a b"})
    host.submit("echo $EXECUTOR_SCOPE >scope", repo=remote.url, branch="b", scope="billing")
    host.once()
    seen = dict(line.split("=", 1) for line in host.log(plain).splitlines())
    ours = {"JOB_ID", "ATTEMPT", "PROMPT_FILE", "RESULT_FILE", "ARTIFACTS", "OWNERSHIP_TOKEN"}
    expected = {"PATH", "HOME", "LANG", "PWD", "WANTED", "OWN"}
    assert set(seen) == expected | {f"EXECUTOR_{name}" for name in ours}
    assert (seen["WANTED"], seen["OWN"], seen["EXECUTOR_JOB_ID"]) == ("yes", "a b", str(plain))
    assert remote.read("b", "scope") == "billing"


def test_a_worker_inherits_no_descriptor_and_no_deafness_from_a_careless_parent(host):
    def ignore_signals():
        for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)

    listing = "print(*[n for n in range(1024) if os.path.exists(f'/proc/self/fd/{n}')])"
    descriptors = host.submit(python(listing))
    signals = host.submit(argv=["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])
    with host.config.open() as file:
        host.once(pass_fds=[file.fileno()], preexec_fn=ignore_signals)
    assert host.log(descriptors) == "0 1 2\n"
    blocked, ignored = (int(mask, 16) for mask in host.log(signals).split()[1::2])
    assert blocked == ignored & 0x1FFFF == 0


def test_a_log_is_never_written_through_what_lay_in_its_place(host):
    job_id = host.submit("echo new")
    host.home.create()
    victim = host.folder / "victim"
    victim.write_text("old")
    host.home.log(job_id, 1).symlink_to(victim)
    host.once()
    assert (host.log(job_id), victim.read_text()) == ("new\n", "old")
    assert host.home.log(job_id, 1).stat().st_mode & 0o077 == 0


def test_failing_to_log_changes_no_outcome(host):
    job_id = host.submit("echo lost")
    # A folder that is deleted but open takes no file, even from root, and is not made again.
    deleted = os.open(host.home.logs, os.O_DIRECTORY)
    host.home.logs.rmdir()
    host.home.logs.symlink_to(f"/proc/{os.getpid()}/fd/{deleted}")
    host.once()
    assert host.show(job_id)["state"] == "succeeded"
    assert host.log(job_id) == ""
    os.close(deleted)


def test_artifacts_are_kept_within_bounds_and_no_link_is_followed(host):
    links = "ln -s /etc/passwd file-link; ln -s /etc folder-link; mkfifo pipe"
    mixed = host.submit(
        f'cd "$EXECUTOR_ARTIFACTS"; mkdir a; echo kept >a/b; truncate -s 1G huge; {links}; false'
    )
    many = host.submit('cd "$EXECUTOR_ARTIFACTS"; touch $(seq 300)')
    swapped = host.submit(
        'mkdir "$HOME/mine"; touch "$HOME/mine/file"; rmdir "$EXECUTOR_ARTIFACTS";'
        'ln -s "$HOME/mine" "$EXECUTOR_ARTIFACTS"'
    )
    host.once()

    def kept(job_id):
        return host.show(job_id)["attempts"][0]["evidence"]["artifacts"]

    assert (kept(mixed), len(kept(many)), kept(swapped)) == (["a/b"], 200, [])
    assert (host.home.artifacts / f"{mixed}.1/a/b").read_text() == "kept\n"
    assert (host.user_home / "mine/file").exists()
    assert os.listdir(host.home.scratch) == []


def test_every_ending_is_reported_with_what_was_observed(host):
    slow_check = [{"run": "true", "timeout": "2h"}]
    cases = {
        host.submit(type="smoke"): ("succeeded", "clean_exit", None, 0),
        host.submit("exit 7"): ("failed", "crashed", "worker_failed", 7),
        host.submit("true", checks=["false"]): ("failed", "clean_exit", "check_failed", 0),
        host.submit(argv=["./absent"], max_attempts=3): (
            "failed",
            "not_launched",
            "launch_failed",
            None,
        ),
        host.submit("true", checks=slow_check, max_attempts=3): (
            "failed",
            "not_launched",
            "no_time",
            None,
        ),
        host.submit(r"head -c9000 /dev/zero | tr '\0' '\377'; false"): (
            "failed",
            "crashed",
            "worker_failed",
            1,
        ),
    }
    host.once()
    for job_id, expected in cases.items():
        job = host.show(job_id)
        [attempt] = job["attempts"]
        assert (*ending(job), attempt["exit_code"]) == expected
        assert attempt["evidence"]["cleanup"]["verdict"] == "confirmed"
        assert len(attempt["error_message"] or "") <= 2000
