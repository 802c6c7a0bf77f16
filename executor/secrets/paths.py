"""This module takes the host's folders out of text that goes to a forge."""

import os
import re
from pathlib import Path

PATH_END = r"[^\s`'\"()<>,;:]*"


def without_host_paths(text: str, home: Path) -> str:
    """Cuts each path of the host's down to its last name. A route such as /api/users is no path."""
    # These two may hold spaces, or be another host's.
    homes = "|".join(re.escape(str(each)) for each in (home, Path.home()))
    paths = rf"(?<![\w/.~-])(?:({homes})(?=/|\b)|(/[\w.-]+)(?=/)){PATH_END}"
    return re.sub(paths, _without_folders, text)


def _without_folders(path: re.Match[str]) -> str:
    if not (path[1] or os.path.isdir(path[2])):
        return path[0]
    below = path[0].removeprefix(path[1] or path[2]).strip("/")
    is_deep = bool(path[1]) or "/" in below  # The last name of /home/NAME is a user's.
    return f".../{below.rpartition('/')[2] if is_deep else ''}"
