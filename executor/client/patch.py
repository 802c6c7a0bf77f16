"""A job's work as `Client.diff` returns it, apart from the git code that is slow to import."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Patch:
    """Holds a job's latest work, as a patch against the commit at which it left the base."""

    commit: str
    data: bytes
    is_cut: bool  # The queue keeps only the start of a large patch.

    @property
    def text(self) -> str:
        """Returns the patch as text, with bytes that are not UTF-8 replaced."""
        return self.data.decode(errors="replace")
