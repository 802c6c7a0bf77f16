"""What a sandbox sees of the host: its programs, and none of its keys."""

from executor.process.toolchains.caches import cache_variables
from executor.process.toolchains.search import Toolchains, find_toolchains
from executor.process.toolchains.system import system_paths

__all__ = ["Toolchains", "cache_variables", "find_toolchains", "system_paths"]
