"""This module reads a repository's set-up for agents from its base, where no worker has had a say.

The worktree's own copies stay ordinary files, which a worker may edit as its task. An adapter tells
its agent to ignore them, and gives it these instead.
"""

import io
import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from executor.process import files
from executor.workspace.mirror import Entry, Mirror

LINK, PROGRAM = "120000", "100755"
MOST_HOPS = 5  # Of imports, and of links.
# An @path is an import unless it stands in code.
IMPORT = re.compile(r"(?sm)^ *```.*?^ *```|`[^`\n]*`|(?<!\S)@((?:\\ |[^\s`])+)")


class Instructions:
    """Gives the files of one commit. `names` are those at its top that every agent is told."""

    def __init__(self, mirror: Mirror, commit: str, names: Sequence[str]) -> None:
        self._mirror, self._commit, self._names = mirror, commit, names

    @cached_property
    def text(self) -> str:
        """Returns the instructions for the whole repository, with the files that they import."""
        overridden = {
            n.replace(".override", "") for n in self._names if ".override" in n and self._file(n)
        }
        return self.joined(name for name in self._names if name not in overridden)

    def joined(self, paths: Iterable[str]) -> str:
        """Returns these files and their imports. One often links to another, so each comes once."""
        texts: dict[str, str] = {}
        for path in paths:
            self._gather(path, texts, MOST_HOPS)
        return "\n\n".join(texts.values())

    def read(self, path: str) -> str:
        """Returns a file's text, which is empty if there is no such file."""
        entry = self._file(path)
        return self._contents([entry])[0].decode("utf-8-sig", errors="replace") if entry else ""

    def matching(self, pattern: str) -> list[str]:
        """Lists the paths that a regular expression matches whole, those nearest the top first."""
        found = filter(re.compile(pattern, re.DOTALL).fullmatch, self._paths)
        return sorted(found, key=lambda path: (path.count("/"), path))

    def copy(self, paths: Sequence[str], top: Path, worktree: Path) -> None:
        """Writes these files below `top`, and links the rest of the worktree in beside them.

        A skill's script may look for the repository's files or packages from where it lies.
        """
        entries = {path: entry for path in paths if (entry := self._file(path))}
        for path, content in zip(entries, self._contents(entries.values()), strict=True):
            (top / path).parent.mkdir(parents=True, exist_ok=True)
            (top / path).write_bytes(content)
            (top / path).chmod(0o755 if entries[path].mode == PROGRAM else 0o644)
        for name in set(os.listdir(worktree)) - set(os.listdir(top)) if entries else ():
            (top / name).symlink_to(worktree / name)

    def _gather(self, path: str, texts: dict[str, str], hops: int) -> None:
        if not (entry := self._file(path)) or entry.id in texts:
            return
        imports: list[str] = []

        def settle(found: re.Match[str]) -> str:
            """Notes an import, and quotes it so that the agent does not follow it again."""
            if not found[1]:
                return found[0]
            name = found[1].partition("#")[0].replace("\\ ", " ")
            imports.append(_beside(path, name))
            is_path = self._file(imports[-1]) or name.startswith(("/", "~", "."))
            return f"`{found[0]}`" if is_path else found[0]

        text = IMPORT.sub(settle, self.read(path))
        texts[entry.id] = f"Contents of {path} in the repository:\n\n{text}"
        for imported in imports if hops else ():
            self._gather(imported, texts, hops - 1)

    def _file(self, path: str) -> Entry | None:
        entry = self._tree.get(self._real(path))
        return entry if entry and entry.mode != LINK else None

    def _real(self, path: str) -> str:
        """Follows the links in a path. One that leaves the repository leads to no file."""
        for _ in range(MOST_HOPS):
            parts = path.split("/")
            starts = ("/".join(parts[: at + 1]) for at in range(len(parts)))
            if not (link := next((each for each in starts if each in self._links), None)):
                break
            path = posixpath.normpath(self._links[link] + path.removeprefix(link))
        return path

    @cached_property
    def _tree(self) -> dict[str, Entry]:
        listed = self._mirror.git("ls-tree", "-r", "-z", self._commit).fields
        rows = ((*row.split(), path) for row, _, path in (each.partition("\t") for each in listed))
        # Git would check out no path that climbs, but a tree can be made to hold one.
        return {
            path: Entry(mode, id)
            for mode, kind, id, path in rows
            if kind == "blob" and "/../" not in f"/{path}/"
        }

    @cached_property
    def _links(self) -> dict[str, str]:
        links = {path: entry for path, entry in self._tree.items() if entry.mode == LINK}
        targets = map(os.fsdecode, self._contents(links.values()))
        return {path: _beside(path, target) for path, target in zip(links, targets, strict=True)}

    @cached_property
    def _paths(self) -> set[str]:
        """Lists every file, also by way of a dot folder's links. Agents often share skills so."""
        paths = set(self._tree)
        links = [link for link in self._links if "/." in f"/{link}"]
        for _ in range(2):  # The folder that a link names may hold links too.
            for link in links:
                folder = f"{self._real(link)}/"
                paths |= {f"{link}/{p.removeprefix(folder)}" for p in paths if p.startswith(folder)}
        return paths

    def _contents(self, entries: Iterable[Entry]) -> list[bytes]:
        if not (ids := [f"{entry.id}\n" for entry in entries]):
            return []
        answer = io.BytesIO(
            self._mirror.git("cat-file", "--batch", stdin="".join(ids).encode()).data
        )
        return [answer.read(int(answer.readline().split()[2]) + 1)[:-1] for _ in ids]


def place(config: Path, obeyed: Iterable[str], content: Mapping[str, Path | str]) -> None:
    """Puts links and texts into an agent's state folder, in place of all there that it would obey.

    An earlier attempt's worker may have left any of those.
    """
    for name in obeyed:
        files.remove(config / name)
    for name, each in content.items():
        (config / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(each, Path):
            (config / name).symlink_to(each)
        else:
            (config / name).write_text(each, encoding="utf-8", errors="replace")


def _beside(path: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
