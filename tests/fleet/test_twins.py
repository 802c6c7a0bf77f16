"""Two live supervisors are never one host, and a restart or a reboot is no twin."""

import shutil

from tests.support.waiting import until


def test_a_clone_is_renamed_and_a_one_shot_command_starts_once(fleet, make_host, tmp_path):
    desk, first, clone = fleet.desk(), fleet.machine("a"), make_host()
    first.once()
    shutil.copytree(first.home.path, clone.home.path)
    shutil.copy(first.config, clone.config)
    host_id = first.home.host_id.read_text()
    script = (
        f"echo begun | tee -a {tmp_path}/starts; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    )
    once = desk.submit(script, max_attempts=1)
    first.start()
    first.await_output(once, "begun")
    clone.start()
    until(lambda: clone.home.host_id.read_text() != host_id)
    with desk.queue() as queue:
        listed = {host.id: host.running for host in queue.hosts()}
    assert listed == {host_id: [once], clone.home.host_id.read_text(): []}
    (tmp_path / "go").touch()
    shown = desk.wait(once)
    assert (shown["state"], len(shown["attempts"])) == ("succeeded", 1)
    assert (tmp_path / "starts").read_text() == "begun\n"
    first.close()
    assert desk.wait(desk.submit("true"))["state"] == "succeeded"
    clone.close()
    assert "another live supervisor has this host's id" in clone.supervisor_log


def test_a_crash_and_a_run_from_cron_keep_the_hosts_id(fleet):
    desk, host = fleet.desk(), fleet.machine("a")
    interrupted = desk.submit(
        'echo begun; [ "$EXECUTOR_ATTEMPT" = 2 ] || sleep 600', max_attempts=2
    )
    crashed = host.start()
    host.await_output(interrupted, "begun")
    host_id = host.home.host_id.read_text()
    crashed.kill()
    crashed.wait()
    host.once()
    assert desk.show(interrupted)["state"] == "succeeded"
    with desk.queue() as queue:
        assert [each.id for each in queue.hosts()] == [host_id]
