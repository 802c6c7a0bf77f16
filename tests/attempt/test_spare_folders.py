"""A job gets empty folders, whether they are new or an earlier job's."""

import pytest

from tests.support.programs import require

# An inode's number may be given out again, so the first job marks its folder with an old date.
MARK = "touch -d @0 ."
LOOK = """
ls -A .; ls -A "$EXECUTOR_ARTIFACTS"; find "$EXECUTOR_ARTIFACTS" -maxdepth 0 -type l
stat -c %A . | cut -c 1-4
if test "$(stat -c %Y .)" = 0; then echo reused; else echo new; fi
"""


def seen_after(host, script, **settings):
    host.configure(slots=1, **settings)
    first, second = host.submit(f"{script}; {MARK}"), host.submit(LOOK)
    host.once()
    assert host.show(first)["state"] == "succeeded"
    assert not [*host.home.scratch.iterdir()]
    return host.log(second).split()


def test_folders_that_were_left_empty_serve_the_next_job(host):
    assert seen_after(host, "touch passing; rm passing") == ["drwx", "reused"]


@pytest.mark.parametrize(
    "script",
    [
        "touch .left",
        "chmod 500 .",
        'mkdir "$EXECUTOR_ARTIFACTS/folder"',
        'rmdir "$EXECUTOR_ARTIFACTS"; mkdir "$HOME/mine"; ln -s "$HOME/mine" "$EXECUTOR_ARTIFACTS"',
    ],
)
def test_folders_that_a_job_changed_serve_no_other(host, script):
    assert seen_after(host, script) == ["drwx", "new"]


def test_a_sandboxed_job_shares_no_folder(host):
    require("bwrap")
    assert seen_after(host, "true", sandbox="all") == ["drwx", "new"]
