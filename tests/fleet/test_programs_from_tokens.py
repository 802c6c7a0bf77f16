"""A token's `argv` does not choose what the sandbox shows of the host."""

import tempfile
from pathlib import Path

import pytest

from tests.support.programs import require


@pytest.mark.parametrize("trusted", [["desk"], []], ids=["trusted", "not trusted"])
def test_a_token_that_is_not_trusted_is_shown_only_a_public_program_alone(fleet, trusted):
    require("bwrap")
    desk, host = fleet.desk(), fleet.machine("one", sandbox="all", trusted_submitters=trusted)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        (top := Path(folder)).chmod(0o755)
        for name in ("bin", "lib"):
            (top / name).mkdir()
            (top / name).chmod(0o755)
        (top / "lib/key").write_text("beside")
        for name, mode in (("public", 0o755), ("private", 0o700)):
            (top / "bin" / name).write_text(f"#!/bin/sh\necho ran; cat {top}/lib/key; true\n")
            (top / "bin" / name).chmod(mode)
        public, private = (
            desk.submit(argv=[f"{top}/bin/{name}"], max_attempts=1)
            for name in ("public", "private")
        )
        host.once()
    assert "ran" in host.log(public)
    assert ("beside" in host.log(public)) is bool(trusted)
    assert (desk.show(private)["state"] == "succeeded") is bool(trusted)
