import subprocess

import pytest

from tests.support.children import LEFTOVERS, SLEEPER, Leftovers, ready
from tests.support.endings import ENDINGS, assert_nothing_survives
from tests.support.processes import alive, end_leftovers
from tests.support.programs import require


@pytest.mark.parametrize("sandbox", ["off", "all"])
@pytest.mark.parametrize("how", ENDINGS)
def test_no_leftover_survives_and_no_stranger_is_touched(make_host, tmp_path, how, sandbox):
    ours, theirs = make_host(), make_host()
    ours.configure(grace=0.2, sandbox=sandbox)
    if sandbox == "all":
        require("bwrap")
    same_id_in_another_home = theirs.submit(SLEEPER)
    theirs.start()
    their_worker = ready(theirs, same_id_in_another_home)
    with subprocess.Popen(["sleep", "600"]) as namesake:
        try:
            assert_nothing_survives(ours, how, tmp_path / "leftovers")
            assert namesake.poll() is None
        finally:
            namesake.kill()
    assert alive(their_worker)


def test_every_leftover_survives_a_runner_that_only_waits(tmp_path):
    leftovers = Leftovers(tmp_path / "leftovers")
    subprocess.run(["sh", "-ec", leftovers.script], stdout=subprocess.DEVNULL, check=True)
    assert leftovers.surviving() == list(LEFTOVERS)
    end_leftovers()
    assert leftovers.surviving() == []
