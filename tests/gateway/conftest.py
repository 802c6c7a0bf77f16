import pytest

from tests.support.programs import require
from tests.support.world import World


@pytest.fixture
def sandboxed(host):
    require("bwrap")
    require("curl")
    host.configure(sandbox="all")
    return host


@pytest.fixture
def world(sandboxed):
    return World(sandboxed)
