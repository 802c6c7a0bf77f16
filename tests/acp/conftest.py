import pytest

from tests.support.acp_jobs import OpenCodeJobs, TinyJobs


@pytest.fixture
def opencode(host, model, remote):
    return OpenCodeJobs(host, model, remote)


@pytest.fixture
def tiny(host, remote):
    return TinyJobs(host, remote)
