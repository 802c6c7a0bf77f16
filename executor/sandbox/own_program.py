"""This module decides what a sandboxed command is shown of the program that its `argv` names."""

import os
import stat
from contextlib import suppress
from pathlib import Path

KERNELS = ("/proc", "/sys", "/dev")


def if_public(program: str) -> list[Path]:
    """Returns the program's file if every user of the host may run and read it, and else nothing.

    A token that is not trusted gets no more than this, or its choice of `argv[0]` would choose a
    mount: a script with a password in it, or the whole installation around one.
    """
    path, home = Path(program), Path.home()
    private = (home, home.resolve(), *KERNELS)
    with suppress(OSError):
        spellings = {path, path.resolve(strict=True)}
        folders = {folder for each in spellings for folder in each.parents}
        if (
            path.is_absolute()
            and program == os.path.normpath(program)
            and not any(each.is_relative_to(top) for each in spellings for top in private)
            and path.stat().st_mode & stat.S_IROTH
            and all(each.stat().st_mode & stat.S_IXOTH for each in (path, *folders))
        ):
            return [path]
    return []
