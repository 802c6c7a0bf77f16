import subprocess
import sys

RUN_COMMAND = [sys.executable, "-m", "executor.monitoring.run_command"]
LEAVE_A_CHILD_IN_GROUP = """
import contextlib, subprocess, sys
with contextlib.suppress(PermissionError):
    subprocess.Popen(["sleep", "600"], process_group=int(sys.argv[1]))
"""


def test_ending_a_commands_leftovers_spares_a_group_of_its_caller_that_they_try_to_join():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0) as bystander:
        argv = [*RUN_COMMAND, sys.executable, "-c", LEAVE_A_CHILD_IN_GROUP, str(bystander.pid)]
        with subprocess.Popen(argv, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as runner:
            runner.stdin.write(b"{}\n")
            fault = runner.stdout.read()

    assert (fault, runner.returncode, bystander.returncode) == (b"", 0, 0)
