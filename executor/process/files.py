"""These functions handle files that a job made, and write files that must survive a power cut.

A job's files may be links to anywhere, unreadable, or nested deeper than a path can name. So
nothing here follows a link or recurses, and folders are made accessible as they are met.
"""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from io import BufferedReader
from pathlib import Path

LONGEST_FOLDER_PATH = 4095 - len("/") - 255  # The kernel's limits for a path and for a name.


def walk(root: Path | str, relative: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yields the name and status of everything at and below `relative`, parents first."""
    top = os.fspath(root).rstrip("/")
    status = os.lstat(f"{top}/{relative}".rstrip("/"))
    yield relative, status
    folders = [(relative, status)] if stat.S_ISDIR(status.st_mode) else []
    while folders:
        name, status = folders.pop()
        path, prefix = f"{top}/{name}", f"{name}/" if name else ""
        open_up(path, status)
        for entry in list(os.scandir(path)):
            yield (found := (prefix + entry.name, entry.stat(follow_symlinks=False)))
            if entry.is_dir(follow_symlinks=False):
                folders.append(found)


def folders_above(names: Iterable[str]) -> set[str]:
    """Returns the folders that lead to these relative paths. The top one has an empty name."""
    folders = {name.rpartition("/")[0] for name in names}
    for folder in list(folders):
        while (folder := folder.rpartition("/")[0]) not in folders:
            folders.add(folder)
    return folders


def open_up(folder: Path | str, status: os.stat_result) -> None:
    """Gives the owner full access to a folder.

    Tools such as Go's leave folders that their own user may not enter or empty.
    """
    if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(folder, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)


def remove(path: Path | str) -> None:
    """Removes whatever is at `path`, if anything is."""
    root = os.fspath(path).rstrip("/")
    if not is_folder(root):
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(root)
        return
    folders = [root]
    for folder in folders:
        with suppress(FileNotFoundError):
            folders += _remove_files(folder, root)
    for folder in reversed(folders):
        with suppress(FileNotFoundError):
            os.rmdir(folder)


def _remove_files(folder: str, root: str) -> Iterator[str]:
    """Removes the files in `folder`, and yields its subfolders.

    A subfolder that lies too deep for its entries to be named is first moved up into `root`.
    """
    open_up(folder, os.lstat(folder))
    for entry in list(os.scandir(folder)):
        if not entry.is_dir(follow_symlinks=False):
            with suppress(FileNotFoundError):
                os.unlink(entry)
        elif len(os.fsencode(entry)) <= LONGEST_FOLDER_PATH:
            yield entry.path
        else:
            open_up(entry.path, os.lstat(entry))
            os.rename(entry, hoisted := f"{root}/{os.urandom(8).hex()}")
            yield hoisted


def is_folder(path: Path | str) -> bool:
    """Says whether `path` is a real folder, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def copy_entry(source: Path | str, target: Path | str) -> None:
    """Copies one file or link, or makes an empty folder. Sockets, pipes and devices are skipped."""
    mode = os.lstat(source).st_mode
    if stat.S_ISDIR(mode):
        os.mkdir(target)
        os.chmod(target, stat.S_IMODE(mode) | stat.S_IRWXU)
    elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        shutil.copy2(source, target, follow_symlinks=False)


def link_below(root: Path, name: str, target: str) -> None:
    """Makes a link and the folders above it, unless a job has put something in the way."""
    *folders, link = name.split("/")
    with suppress(OSError), ExitStack() as opened:
        opened.callback(os.close, fd := os.open(root, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY))
        for folder in folders:
            with suppress(FileExistsError):
                os.mkdir(folder, dir_fd=fd)
            fd = os.open(folder, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=fd)
            opened.callback(os.close, fd)
        os.symlink(target, link, dir_fd=fd)


def write_durably(path: Path, data: bytes) -> None:
    """Replaces the file in one step, and returns once a power cut can no longer undo that."""
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.write_bytes(data)
        sync(draft)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    sync(path.parent)


def open_plain(path: Path | str, dir_fd: int | None = None) -> BufferedReader:
    """Opens a job's file for reading. Raises `OSError` for a link, a pipe or the like."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=dir_fd)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(f"{path} is not a plain file")
    return open(fd, "rb")


def read_if_any(path: Path) -> bytes:
    """Returns a file's content, or nothing if it is missing."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return b""


def sync_folders(path: Path, top: Path) -> None:
    """Flushes the folders from `top` down to a path, so that a power cut leaves it its name."""
    for folder in path.parents:
        if folder.is_relative_to(top):
            sync(folder)


def sync(path: Path | str) -> None:
    """Flushes a file or a folder to disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
