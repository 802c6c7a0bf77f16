"""This module brings a worktree's objects into the mirror. Each is hashed afresh on the way.

Large files are not copied once more: the file that git wrote for one becomes the mirror's own.
"""

import hashlib
import os
import stat
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from executor.process import files
from executor.process.child import run_tool
from executor.process.scope import Scope
from executor.workspace.git import OBJECT_ID
from executor.workspace.mirror import Mirror

BLOCK = 2**20
UNPACK_BELOW = 100  # Objects. Git draws the line between loose files and a pack here too.
SMALL = 2**20  # Bytes. Below this, another copy for a moment does no harm.
MOST_SINGLE_SYNCS = 200
PACK_HEADER = struct.Struct("!4sII")
# A bad `.gitmodules` must not cost a checkpoint. It is refused where it would be used.
STRICT = "--strict=" + ",".join(f"gitmodules{key}=ignore" for key in ("Url", "Name", "Update"))


def algorithm_of(id: str) -> str:
    """Names the hash function that makes ids as long as this one."""
    return "sha1" if len(id) == 40 else "sha256"


def loose_objects(folder: Path) -> Iterator[tuple[str, Path]]:
    """Yields the id and the file of each loose object in an objects folder."""
    for path in folder.glob("??/*"):
        if OBJECT_ID.fullmatch(id := path.parent.name + path.name):
            yield id, path


def kind_if_sound(scope: Scope, id: str, path: Path) -> bytes | None:
    """Returns the type of a loose object, or None unless its content is what its id says."""
    digest, stream, start = hashlib.new(algorithm_of(id)), zlib.decompressobj(), b""
    with suppress(zlib.error), path.open("rb") as file:
        while not stream.eof and (data := stream.unconsumed_tail or file.read(BLOCK)):
            digest.update(block := stream.decompress(data, BLOCK))
            start = start or block[:8]
            scope.check()
        digest.update(stream.flush())
        if stream.eof and not (stream.unused_data or file.read(1)) and digest.hexdigest() == id:
            return start.partition(b" ")[0]
    return None


def take_blobs(mirror: Mirror, folder: Path) -> list[str]:
    """Links the loose blobs of an objects folder into the mirror, and returns their ids.

    It takes none where they are few and small. Nobody may write to the folder any more.
    """
    found = {id: (path, path.lstat()) for id, path in loose_objects(folder)}
    if sum(status.st_blocks * 512 for _, status in found.values()) < SMALL:
        return []
    blobs = {
        id: path
        for id, (path, status) in found.items()
        if stat.S_ISREG(status.st_mode)
        and files.is_folder(path.parent)
        and kind_if_sound(mirror.scope, id, path) == b"blob"
    }
    # The content first, or a power cut could leave an empty file under an object's name.
    if len(blobs) > MOST_SINGLE_SYNCS:
        run_tool(mirror.scope, folder, "sync", "-f", ".")
    else:
        for path in blobs.values():
            files.sync(path)
    return [id for id, path in blobs.items() if _link(path, mirror.path / "objects" / id[:2])]


def _link(path: Path, folder: Path) -> bool:
    """Says whether the folder now has the file. One that cannot be linked goes in the pack."""
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            os.link(path, folder / path.name, follow_symlinks=False)
        return True
    return False


def take_pack(mirror: Mirror, pack: Path) -> None:
    """Checks a pack and takes in its objects. A large one is moved, and so must be ours alone."""
    with pack.open("rb") as file:
        count = PACK_HEADER.unpack(file.read(PACK_HEADER.size))[2]
    git = mirror.git.reporting_to(mirror.suspect)  # The fault may as well be the worker's.
    if count >= UNPACK_BELOW or pack.stat().st_size >= SMALL:
        name = git("index-pack", STRICT, "--no-rev-index", str(pack)).text
        (mirror.path / "objects/pack").mkdir(exist_ok=True)
        for path in (pack, pack.with_suffix(".idx")):  # Git looks for a pack by its index.
            files.sync(path)
            path.replace(mirror.path / f"objects/pack/pack-{name}{path.suffix}")
    elif count:
        git("unpack-objects", "-q", STRICT, stdin=pack)
