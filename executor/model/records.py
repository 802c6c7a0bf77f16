"""A record is a dataclass or a msgspec struct, and `replace` copies either kind with changes.

What users write is a dataclass, which the validator reads. What every job passes around is a
struct: those have no Python code of their own, so a fork copies fewer pages for them.
"""

import dataclasses
from typing import TYPE_CHECKING

from msgspec import Struct, structs

if TYPE_CHECKING:  # For this one, mypy checks the changes.
    from dataclasses import replace as replace  # noqa: TID251
else:

    def replace(record, /, **changes):
        """Returns a copy of the record with these fields changed."""
        library = structs if isinstance(record, Struct) else dataclasses
        return library.replace(record, **changes)
