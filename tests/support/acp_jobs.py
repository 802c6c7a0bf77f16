"""Jobs for agents of the Agent Client Protocol: the real OpenCode, and a tiny one of our own."""

import re
import sys
import textwrap
from pathlib import Path

from tests.support import agents
from tests.support.claude_jobs import ClaudeJobs, Job
from tests.support.model_steps import Call
from tests.support.programs import unavailable

ROOT = Path(__file__).parents[2]
OPENCODE = ROOT / ".tools/opencode/node_modules/.bin"
TINY = Path(__file__).with_name("tiny_acp_agent.py")
ANSWER_COST = 0.00375  # Of one scripted answer, at the published prices of the manual's model.


def bash(command):
    return Call("bash", {"command": command, "description": "Runs a command"})


class OpenCodeJobs(ClaudeJobs):
    """It has the manual's table, word for word, and no way to anything but the scripted model."""

    def configure(self):
        if not (OPENCODE / "opencode").exists():
            unavailable("opencode, which scripts/test gets by npm")
        manual = (ROOT / "docs/how-to/acp.rst").read_text()
        table = textwrap.dedent(re.search(r"(?s)code:: toml\n(.*?)\n\.\. ", manual)[1])
        self.host.env["PATH"] = f"{OPENCODE.resolve()}:{self.host.env['PATH']}"
        self.host.env |= {"ANTHROPIC_API_KEY": agents.KEY, "ANTHROPIC_BASE_URL": self.model.url}
        self.host.configure(table, grace="20s", network="none", sandbox="all")

    def submit(self, *steps, **fields):
        return super().submit(*steps, **{"agent": "opencode", "timeout": "4m", **fields})


class TinyJobs:
    sandbox = "agents"

    def __init__(self, host, remote):
        self.host, self.remote, self._tables = host, remote, {}

    def add(self, name, *quirks, **settings):
        argv = [sys.executable, str(TINY), *quirks]
        self._tables[name] = agents.agent_table(name, **{"kind": "acp", "argv": argv, **settings})
        tables = "".join(self._tables.values())
        self.host.configure(tables, grace="20s", network="none", sandbox=self.sandbox)

    def submit(self, agent, script="touch made", **fields):
        fields = {"repo": self.remote.url, "max_attempts": 1, "timeout": "2m", **fields}
        return Job(self, self.host.submit(agent=agent, prompt=f"<<{script}>>", **fields), None)
