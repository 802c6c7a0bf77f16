"""Takes one installation through an upgrade: the release leaves work, and today's program ends it.

The jobs are named by their keys. When the release stops, they stand like this:

==============  ====================================================================================
`finished`      Succeeded, with a published branch, a log and an artifact.
`failed`        Failed for good, and took `doomed`, which runs after it, along.
`cancelled`     Cancelled before it ran.
`checkpointed`  Failed, with a commit and uncommitted edits in its checkpoint.
`parked`        Pushed, and held before its pull request.
`opener`        Succeeded, and queued `follow`.
`follow`        Asleep. It met red CI, and queued `rerun`, which ended, and then `repair`.
`repair`        Queued, since its agent reached a usage limit and is paused.
`watcher`       A second follow, asleep on CI that never reports. It remembers since when.
`undelivered`   Pushed and finished, but its report lies in `running/`.
`killed`        Killed in the middle of its edits, with the supervisor. Its worker still runs.
`first`         Queued, with `second` after it and `third` after that.
==============  ====================================================================================
"""

import json
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.release.crashes import finish_unheard, gate, is_finished
from tests.release.machines import RELEASE, TODAY, Machine, Server, sh
from tests.support import gitea
from tests.support.processes import alive
from tests.support.remote import Remote
from tests.support.waiting import until

# Keep this as the release's manual spells it: the upgrade must accept the file as it is.
SETTINGS = """\
name = "build-1"
slots = 4
labels = ["linux"]
sandbox = "off"
lease = "1h"
heartbeat = 0.2
grace = "1s"
retry_delay = 0
pass_env = ["JAVA_HOME"]
max_log_size = "8MiB"
min_free_disk = "16MB"
keep_jobs = "30d"
keep_logs = "14d"
keep_worktrees = "7d"
log_format = "text"
cgroup = "off"

[agents.scripted]
kind = "command"
argv = {agent}
model = "large"
posture = "full"
env = {{ STYLE = "spaces" }}
max_concurrent = 2
silence_timeout = "10m"
usage_limit_pattern = "out of quota"
not_logged_in_pattern = "please log in"

[repos.plain]
url = "{plain.url}"
author = "Build host <build@example.invalid>"
share_checkpoints = false
protected = ["LICENSE"]

[repos.app]
url = "{app.public_url}"
agent = "scripted"
forge = "gitea"
forge_token_file = "{app.token_file}"
merge_method = "merge"
approvals = 0
has_ci = true
max_rounds = 12
follow_interval = 0.5

[repos.quiet]
url = "{quiet.public_url}"
forge = "gitea"
forge_token_file = "{quiet.token_file}"
follow_interval = 0.5
follow_patience = "3d"
"""
AGENT = """
if ! grep -q 'lint found tabs' "$EXECUTOR_PROMPT_FILE"; then echo feature | tee feature
elif [ "$EXECUTOR_ATTEMPT" = 1 ]; then echo out of quota; exit 1
else echo "$STYLE" > style
fi"""
POLICY = '[[checks]]\nname = "readme"\nrun = "test -s README"\n'
# The second attempt writes down how it found the worktree, and what is set aside.
HALF_DONE = """
if [ "$EXECUTOR_ATTEMPT" = 2 ]; then
    found=$(git status --porcelain; git log -1 --format=%s set-aside/earlier-try^
            git diff --name-only HEAD set-aside/earlier-try)
    echo "$found" > found; exit
fi
echo one > committed; git add committed; git commit -qm 'First part'
echo edited >> README; echo one > untracked; echo half done
"""


@dataclass
class Reading:
    """A reading holds what one program said of the jobs, by their names."""

    jobs: dict
    logs: dict
    diffs: dict


class Upgrade:
    """An upgrade holds the machines, the remotes, and what was seen at each stage.

    With no `database`, one machine is host, desk and keeper of a SQLite queue. With one, they are
    three machines.
    """

    def __init__(self, folder: Path, database: str | None, stack: ExitStack):
        self.folder, self._is_fleet, self._stack = folder, bool(database), stack
        self.plain = Remote(folder / "plain", {"README": "hello\n", ".executor.toml": POLICY})
        self.app = gitea.GiteaRepo(gitea.shared_server(), folder / "app")
        self.quiet = gitea.GiteaRepo(gitea.shared_server(), folder / "quiet")
        agent = json.dumps([*sh(AGENT), "agent", "{model}"])
        settings = SETTINGS.format(agent=agent, plain=self.plain, app=self.app, quiet=self.quiet)
        keeper = Machine(
            folder / "keeper", RELEASE, f'database = "{database}"\n' if database else settings
        )
        self.server = stack.enter_context(Server(keeper))
        self.host = self.desk = keeper
        if database:
            self.server.start()
            self.host = self.server.client(folder / "build-1", RELEASE, "host", settings)
            self.desk = self.server.client(folder / "desk", RELEASE, "submit", settings)
        self.clients = {
            role: self.server.client(folder / f"{role}-client", TODAY, role)
            for role in ("host", "submit", "read")
        }
        self.revoked = self.server.client(folder / "revoked", TODAY, "submit")
        keeper.run("executor", "token", "revoke", "revoked")
        self.ids = {}

    def run(self):
        self._work_with_the_release()
        self._crash_the_release()
        self.by_release, self.tokens_by_release = self._read(), self.tokens()
        self.old_mirrors = self.mirrors()
        for mirror in self.old_mirrors:
            (mirror / "made-by-the-release").touch()

        self.host.program = self.desk.program = TODAY
        self.host.trust("(unknown)", "desk")
        if self._is_fleet:
            self.server.upgrade()
        self.at_opening = self._read()
        self._finish_with_todays_program()
        self.at_end = {job["id"]: job for job in self.desk.json("list")}
        if not self._is_fleet:
            self.server.upgrade()  # The tokens of an embedded queue are of use only to a server.

    def old(self, name):
        """Give the job as the release last showed it."""
        return self.by_release.jobs[name]

    def new(self, name):
        """Give the job as today's program shows it once the work is done."""
        return self.at_end[self.ids[name]]

    def log(self, name):
        """Read the log of the job's first attempt."""
        return self.desk.json("logs", self.ids[name], "--attempt", 1)["text"]

    def diff(self, name):
        return self.desk.json("diff", self.ids[name])

    def runs(self):
        """List the names of the jobs whose workers were started, once for each start."""
        return (self.folder / "runs").read_text().split()

    def tokens(self):
        return json.loads(self.server.machine.run("executor", "token", "list", "--json").stdout)

    def mirrors(self):
        return sorted(self.host.home.rglob("mirror.git"))

    def _submit(self, **jobs):
        for name, job in jobs.items():
            if script := job.pop("script", None):
                job["argv"] = sh(f"echo {name} >> '{self.folder}/runs'\n{script}")
        self.ids |= self.desk.submit(**jobs)

    def _wait(self, *names):
        self.desk.wait(*(self.ids[name] for name in names))

    def _show(self, name):
        return self.desk.show(self.ids[name])

    def _await(self, name, condition, what):
        """Wait until the job, as `show` gives it, meets the condition. Fail if it ends first."""

        def met():
            job = self._show(name)
            assert condition(job) or not job["finished_at"], job
            return condition(job)

        until(met, 120, f"{name} {what}")

    def _children(self, name, count):
        """Wait until the job has queued that many others, and give their ids."""
        self._await(name, lambda job: len(job["children"]) == count, f"to queue {count} jobs")
        return self._show(name)["children"]

    def _work_with_the_release(self):
        self.quiet.commit({"idea": "one\n"}, "idea")
        artifact = 'echo 97% > "$EXECUTOR_ARTIFACTS/coverage.txt"'
        self._submit(
            finished={
                "repo": "plain",
                "branch": "finished",
                "ticket": "ABC-1",
                "env": {"WORD": "naïve"},
                "checks": [{"name": "notes", "run": "test -s notes", "timeout": "1m"}],
                "script": f'echo "$WORD" | tee notes; {artifact}',
            },
            failed={"script": "echo broken >&2; exit 3"},
            doomed={"script": "true", "after": ["failed"]},
            cancelled={"script": "true"},
            checkpointed={
                "repo": "plain",
                "branch": "checkpointed",
                "max_attempts": 1,
                "script": f"{HALF_DONE}exit 1",
            },
            parked={"repo": "app", "branch": "parked", "checks": ["true"], "script": "echo 1 > a"},
            opener={
                "repo": "app",
                "branch": "feature",
                "prompt": "Add the feature",
                "checks": ["test -s feature"],
                "until": "merged",
            },
            watcher={
                "type": "follow",
                "repo": "quiet",
                "pr": self.quiet.open_pull("idea"),
                "until": "green",
            },
        )
        self.desk.ctl("cancel", self.ids["cancelled"])
        self.desk.ctl("hold", self.ids["parked"])
        with self.host.supervising():
            self._wait("finished", "failed", "checkpointed", "parked", "opener")
            [self.ids["follow"]] = self._children("opener", 1)
            self.app.status(self.app.head("feature"), "failure", description="lint found tabs")
            self.ids["rerun"], self.ids["repair"] = self._children("follow", 2)
            self._await("repair", _ended_attempts, "to reach the usage limit")
            self._await("watcher", lambda job: len(_ended_attempts(job)) > 1, "to wake again")
            self.host.ctl("stop")

    def _crash_the_release(self):
        """Leave one finished record, one unfinished record, and a chain of queued jobs."""
        pid_file = self.folder / "worker-pid"
        self.plain.hook("post-receive", gate(self.folder))
        urgent = {"repo": "plain", "priority": 9}
        self._submit(
            undelivered={**urgent, "branch": "undelivered", "script": "echo sent | tee letter"},
            killed={
                **urgent,
                "branch": "killed",
                "script": f"{HALF_DONE}echo $$ > '{pid_file}'; exec sleep 600",
            },
            # The priorities would reverse the chain if `after` were forgotten.
            first={"script": "echo 1", "requires": ["linux"], "after": ["finished"]},
            second={"script": "echo 2", "priority": 1, "after": ["first"]},
            third={
                "repo": "plain",
                "branch": "third",
                "script": "echo 3 > three",
                "priority": 2,
                "after": ["second", "undelivered"],
            },
        )
        with self.host.supervising("--max-jobs", 2) as supervisor:
            pid = until(lambda: pid_file.exists() and pid_file.read_text(), 60, "the worker")
            self._worker = psutil.Process(int(pid))
            self._stack.callback(self._kill_worker)
            finish_unheard(self.host, supervisor, self.ids["undelivered"], self.folder)
        self.pushed_unheard = self.plain.head("undelivered")
        assert len(self.host.records()) == 2
        assert not is_finished(self.host, self.ids["killed"])
        assert alive(self._worker.pid)

    def _kill_worker(self):
        with suppress(psutil.NoSuchProcess):
            self._worker.kill()

    def _finish_with_todays_program(self):
        # The watcher has waited longer than this, but can only know that from its memory.
        impatient = self.host.settings.read_text().replace('patience = "3d"', "patience = 0.5")
        self.host.settings.write_text(impatient)
        with self.host.supervising():
            self._wait("undelivered", "killed", "third", "watcher")
            self.worker_survived = alive(self._worker.pid)
            self._await("repair", _is_paused_or_ran_again, "to be weighed by the host")
            self.repair_while_paused = self._show("repair")
            self.desk.ctl("retry", self.ids["checkpointed"])
            self.desk.ctl("release", self.ids["parked"])
            self._wait("checkpointed", "parked")
            self.host.ctl("unpause")
            self._wait("repair")
            self.app.status(self.app.head("feature"), "success")
            self._wait("follow")
            self.host.ctl("stop")

    def _read(self):
        return Reading(
            jobs={name: self._show(name) for name in self.ids},
            logs={name: self.log(name) for name in ("finished", "failed", "opener", "repair")},
            diffs={name: self.diff(name) for name in ("finished", "checkpointed", "parked")},
        )


def _ended_attempts(job):
    return [attempt for attempt in job["attempts"] if attempt["finished_at"]]


def _is_paused_or_ran_again(job):
    return "paused" in (job["waiting_for"] or "") or len(job["attempts"]) > 1
