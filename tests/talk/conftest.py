import pytest

from tests.support.claude_jobs import ClaudeJobs
from tests.support.codex_jobs import CodexJobs


@pytest.fixture(params=[ClaudeJobs, CodexJobs], ids=["claude", "codex"])
def agent(request, model, host, remote):
    return request.param(host, model, remote)
