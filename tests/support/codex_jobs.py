"""Jobs for the real Codex."""

from tests.support import agents
from tests.support.claude_jobs import ClaudeJobs


class CodexJobs(ClaudeJobs):
    def configure(self, name="codex", **settings):
        self._tables[name] = agents.codex(self.model, name, **{"max_concurrent": 4, **settings})
        self.host.configure("".join(self._tables.values()), sandbox=self.sandbox)

    def submit(self, *steps, agent="codex", **fields):
        return super().submit(*steps, agent=agent, **fields)

    def plain(self, name, *argv, url=None, env=None, **settings):
        """An agent that is pointed at the model by OPENAI_BASE_URL, and has no key."""
        env = {"OPENAI_API_KEY": None, "OPENAI_BASE_URL": url or f"{self.model.url}/v1"} | (
            env or {}
        )
        self.configure(name, argv=[agents.program("codex"), *argv], env=env, **settings)
