"""Someone installs today's program first, and stops the released supervisor only afterwards."""

from tests.release.crashes import gate
from tests.release.machines import RELEASE, TODAY, Machine, require_release, sh
from tests.support.waiting import until


def test_no_command_migrates_the_queue_under_a_released_supervisor(tmp_path, no_process_left):
    require_release()
    host = Machine(tmp_path / "host", RELEASE, "heartbeat = 0.2\n")
    [job_id] = host.submit(job={"argv": sh(gate(tmp_path))}).values()
    with host.supervising() as supervisor:
        until((tmp_path / "reached").exists)
        host.program = TODAY

        assert "Run `executor-ctl stop`" in host.ctl("status", code=2).stderr

        host.ctl("stop", "--no-wait")
        (tmp_path / "open").touch()
        assert supervisor.wait(60) == 0

    with host.supervising():
        job = host.show(job_id)
    assert (job["state"], len(job["attempts"])) == ("succeeded", 1)
