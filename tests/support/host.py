import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from executor.config.home import Home
from executor.config.load import load_settings
from executor.config.submissions import to_submissions
from executor.host import control
from executor.model.json_view import job_view
from executor.queue import open_queue
from tests.support.waiting import until

BIN = Path(sys.executable).parent


def sh(script):
    return ["sh", "-ec", script]


class Host:
    """A throw-away home, worked by the installed commands.

    Jobs are submitted and read in this process, which spares each a command's start-up.
    """

    def __init__(self, folder: Path):
        self.folder = folder
        self.home = Home(folder / "executor home")
        self.config = folder / "executor.toml"
        self.user_home = folder / "user"
        self.user_home.mkdir(parents=True)
        self.env = {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "HOME": str(self.user_home),
            "LANG": "C.UTF-8",
            "EXECUTOR_HOME": str(self.home.path),
            "EXECUTOR_CONFIG": str(self.config),
        }
        self.supervisors = []
        self.configure()

    def configure(self, tables="", **settings):
        """Write the settings file: `settings` at its top, then `tables` as they are."""
        settings = {"slots": 4, "grace": "1s", "retry_delay": 0, **settings}
        self.config.write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()) + tables)

    @property
    def settings(self):
        return load_settings(self.config, home=self.home.path)

    def run(self, program, *args, code=0, **options):
        argv = [BIN / program, *map(str, args)]
        options = {"env": self.env, "text": True, "cwd": self.folder, **options}
        done = subprocess.run(argv, capture_output=True, **options)
        assert code is None or done.returncode == code, (done.returncode, done.stdout, done.stderr)
        return done

    def ctl(self, *args, **options):
        return self.run("executor-ctl", *args, **options)

    def once(self, *args, **options):
        return self.run("executor", "run", "--once", *args, **options)

    def start(self, *args, **options):
        """A supervisor that answers. Its output is in `supervisor_log`."""
        with (self.folder / "supervisor.log").open("ab") as log:
            options = {"env": self.env, "stdout": log, "stderr": log, **options}
            process = subprocess.Popen([BIN / "executor", "run", *map(str, args)], **options)
        self.supervisors.append(process)
        until(lambda: process.poll() is not None or self.status(), what="the supervisor")
        return process

    def close(self):
        for process in self.supervisors:
            process.send_signal(signal.SIGCONT)
            process.terminate()
            process.wait(60)
        shutil.rmtree(self.home.builds, ignore_errors=True)  # Megabytes that no one will look at.

    @property
    def supervisor_log(self):
        return (self.folder / "supervisor.log").read_text()

    def status(self):
        return control.ask(self.home, "status")

    def queue(self):
        return closing(open_queue(self.settings))

    def submit(self, script=None, **job):
        """`script` is short for an `argv` that runs it in a shell."""
        if script:
            job["argv"] = sh(script)
        with self.queue() as queue:
            return queue.submit(to_submissions([("test", job)], self.settings))[0]

    def show(self, job_id):
        with self.queue() as queue:
            return job_view(queue.get(job_id))

    def wait(self, job_id, timeout=60):
        with self.queue() as queue:
            until(lambda: queue.states([job_id])[job_id].ended, timeout, f"the end of job {job_id}")
        return self.show(job_id)

    def finish(self, script=None, **job):
        """Submit a job, see it to its end, and give what `show --json` would."""
        job_id = self.submit(script, **job)
        if not any(process.poll() is None for process in self.supervisors):
            self.once()
            return self.show(job_id)
        return self.wait(job_id)

    def log(self, job_id, attempt=1):
        path = self.home.log(job_id, attempt)
        return path.read_text(errors="replace") if path.exists() else ""

    def await_output(self, job_id, text, attempt=1):
        until(lambda: text in self.log(job_id, attempt), what=f"{text!r} from job {job_id}")

    def attempt_pid(self, job_id):
        return next(slot["pid"] for slot in self.status()["running"] if slot["job_id"] == job_id)
