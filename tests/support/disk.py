"""A small disk of a host's own, whose power can be cut.

It is an ext4 image on a loop device. The image holds only what the kernel has sent to the device,
so a copy that is made while it is mounted is what a power cut would leave.
"""

import os
import shutil
import signal
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from executor.process import tree
from tests.support.processes import alive
from tests.support.waiting import until

BOOT_ID = "/proc/sys/kernel/random/boot_id"
PROGRAMS = ("mkfs.ext4", "mount", "umount", "unshare")


def is_available():
    return not os.geteuid() and os.path.exists("/dev/loop-control") and all(map(_find, PROGRAMS))


def _find(program):
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")


def _run(program, *args):
    subprocess.run([_find(program), *map(str, args)], check=True, capture_output=True)


class Disk:
    """Mounted at `path` until it is closed. Its image and its boot id lie beside that folder."""

    def __init__(self, path: Path, megabytes=100):
        self.path = path
        self._image, self._boot_id = Path(f"{path}.img"), Path(f"{path}.boot-id")
        path.mkdir(parents=True, exist_ok=True)
        with self._image.open("wb") as image:
            image.truncate(megabytes * 2**20)
        _run("mkfs.ext4", "-q", "-m0", "-b4096", "-E", "lazy_itable_init=0", self._image)
        self._boot()

    def booted(self, *argv):
        """Wraps a command so that it sees this boot's id, in a mount namespace of its own.

        A sandbox may mount its own /proc only while some /proc has nothing mounted over it.
        """
        Path(f"{self._boot_id}.proc").mkdir(exist_ok=True)
        script = f'mount -t proc proc "$0.proc" && mount --bind "$0" {BOOT_ID} && exec "$@"'
        return [_find("unshare"), "--mount", "sh", "-c", script, self._boot_id, *argv]

    def cut_power(self, *pids):
        """Ends these processes and all below them, and comes back with what was on the disk.

        They must be all that use the disk. The caller still has to reap them.
        """
        frozen = set()
        while running := set(filter(alive, tree.with_descendants(pids))) - frozen:
            _signal(running, signal.SIGSTOP)
            until(lambda: all(map(_is_still, running)), what="the processes to stop")
            frozen |= running
        copy = Path(f"{self._image}.cut")
        # The kernel may write meanwhile, and a copy that spans a write is no moment in time.
        until(lambda: self._copy_at_rest(copy), what="the disk to come to rest")
        _signal(frozen, signal.SIGKILL)
        until(lambda: not any(map(alive, frozen)), what="the processes to die")
        self._unmount()
        copy.replace(self._image)
        self._boot()

    def fill(self):
        """Takes all free space, and returns the file that holds it."""
        with suppress(OSError), (filler := self.path / "filler").open("ab", buffering=0) as file:
            for size in (2**20, 4096):
                with suppress(OSError):
                    while True:
                        os.posix_fallocate(file.fileno(), filler.stat().st_size, size)
        return filler

    def close(self):
        self._unmount()
        self._image.unlink()

    def _boot(self):
        self._boot_id.write_text(f"{uuid.uuid4()}\n")
        # Without the option, ext4 flushes a file that was rewritten, which other systems do not.
        _run("mount", "-o", "loop,noauto_da_alloc", self._image, self.path)

    def _unmount(self):
        _run("umount", "--lazy", self.path)

    def _copy_at_rest(self, copy):
        device = self.path.stat().st_dev
        counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
        before = counters.read_text().split()[4:9]  # Of writes, and of requests in flight.
        _run("cp", "--sparse=always", self._image, copy)
        return before[-1] == "0" and counters.read_text().split()[4:9] == before


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _is_still(pid):
    """A parent in `vfork` waits for its stopped child as it would for a disk."""
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() not in (psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING)
    return True
