"""Jobs for the real Claude Code, each with a script of its own."""

import json
import re
from pathlib import Path

from tests.support import agents

ANSWER_COST = 0.005  # What its default model charges for one scripted answer, in dollars.


class ClaudeJobs:
    sandbox = "agents"

    def __init__(self, host, model, remote):
        self.host, self.model, self.remote = host, model, remote
        self._tables = {}
        self.configure()

    def configure(self, name="claude", **settings):
        self._tables[name] = agents.claude(self.model, name, **{"max_concurrent": 4, **settings})
        self.host.configure("".join(self._tables.values()), grace="20s", sandbox=self.sandbox)

    def submit(self, *steps, prompt="Do the work.", **fields):
        script = self.model.script(*steps)
        fields = {"repo": self.remote.url, "max_attempts": 1, "timeout": "2m", **fields}
        return Job(self, self.host.submit(prompt=f"{prompt} {script.marker}", **fields), script)

    def finish(self, *steps, **fields):
        job = self.submit(*steps, **fields)
        self.host.once()
        return job


class Job:
    def __init__(self, jobs, id, script):
        self.id, self.script = id, script
        self._host, self._remote = jobs.host, jobs.remote
        self._sandboxed = jobs.sandbox != "off"

    def __getitem__(self, name):
        return self._host.show(self.id)[name]

    def ended(self, state, error_kind=None):
        found = (self["state"], self["error_kind"])
        assert found == (state, error_kind), (found, self["error_message"])
        assert {a["evidence"]["sandboxed"] for a in self["attempts"]} == {self._sandboxed}

    @property
    def runs(self):
        return [attempt["evidence"]["agent"] for attempt in self["attempts"]]

    def published(self):
        return self._remote.changed(self["attempts"][-1]["evidence"]["publication"]["branch"])

    def kept(self):
        """What its checkpoint changes, as a `resume` with no edits of its own publishes it."""
        resumed = self._host.finish("true", type="resume", repo=self["repo"], branch=self["branch"])
        assert resumed["state"] == "succeeded", resumed["error_message"]
        return self._remote.changed(self["branch"])

    def worktree(self):
        """While it runs. A sandboxed worker can be signalled only through a file there."""
        return Path(json.loads(re.search(r'"cwd":(".*?")', self._host.log(self.id))[1]))

    def tool_results(self):
        """What the model was told of each of its calls."""
        contents = (message["content"] for message in self.script.requests[-1]["messages"])
        blocks = (block for content in contents if isinstance(content, list) for block in content)
        return [json.dumps(block["content"]) for block in blocks if block["type"] == "tool_result"]
