"""These are the parts of the operating system that every sandboxed program may read."""

import fnmatch
import os
import re
from pathlib import Path

from executor.config.kinds import agent_kinds

SOFTWARE = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/gnu/store",
)

# An allow-list, since root may read all of /etc. Package managers' settings (npmrc, pip.conf,
# gitconfig, Maven's settings.xml) are where registry passwords live, so a sandbox gets copies at
# most. /etc/profile would reset PATH in a login shell, with no ~/.profile to restore it.
_NAMES_IN_ETC = """
    resolv.conf hosts host.conf hostname nsswitch.conf gai.conf networks protocols services
    passwd group shells os-release lsb-release debian_version *-release
    ca-certificates ca-certificates.conf crypto-policies gnutls
    ld.so.cache ld.so.conf ld.so.conf.d ld-musl-*.path alternatives
    localtime timezone locale.alias locale.conf mime.types magic terminfo inputrc fonts
    bash.bashrc bashrc
    java java-* jvm python3 python3.* perl R texmf ImageMagick-* php mono groff xml sgml
    chromium.d firefox firefox-esr glvnd vulkan ghostscript papersize libreoffice odbcinst.ini
    ocamlfind.conf dotnet
"""
_ALLOWED_IN_ETC = re.compile("|".join(map(fnmatch.translate, _NAMES_IN_ETC.split())))

_OTHERS = """
    /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/ca-bundle.pem /etc/ssl/openssl.cnf
    /etc/pki/ca-trust /etc/pki/java /etc/pki/tls/certs /etc/pki/tls/cert.pem
    /etc/pki/tls/openssl.cnf /var/lib/ca-certificates
    /etc/maven/m2.conf /etc/maven/logging /etc/postgresql-common/user_clusters
    /etc/chromium/master_preferences /var/cache/fontconfig /var/lib/dpkg /var/lib/gems
    /var/lib/ghc /var/lib/ghostscript /var/lib/texmf
    /sys/devices/system/cpu /sys/devices/system/node /sys/fs/cgroup
    /sys/kernel/mm/transparent_hugepage
"""


def system_paths() -> list[Path]:
    """Returns those that exist on this host. Each is mounted read-only, at its own place.

    Mounting a link shows its target, so /etc/resolv.conf needs nothing else of /run.
    """
    settings = [
        f"/etc/{name}" for name in sorted(os.listdir("/etc")) if _ALLOWED_IN_ETC.match(name)
    ]
    settings += (path for kind in agent_kinds().values() for path in kind.system_settings)
    return [Path(path) for path in (*SOFTWARE, *settings, *_OTHERS.split()) if os.path.exists(path)]
