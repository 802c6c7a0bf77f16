import pytest

from tests.support import disk as disks
from tests.support.programs import unavailable


@pytest.fixture
def disk(host):
    """Puts the host's home on a disk of 100 MiB."""
    if not disks.is_available():
        unavailable("root, a loop device and mkfs.ext4")
    mounted = disks.Disk(host.home.path)
    host.configure(min_free_disk="10MB")
    yield mounted
    host.close()
    mounted.close()
