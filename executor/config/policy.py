"""A repository's policy says how it is set up, fixed and checked, and what may not change."""

from dataclasses import dataclass, field, fields
from itertools import groupby
from unicodedata import normalize

from executor.config.services import ServiceSettings, refuse_twins
from executor.config.settings import RepoSettings
from executor.config.text_files import decode, parse_toml, too_large
from executor.model.fields import Line, PathPattern, ShellCommands
from executor.model.job import Checks
from executor.model.records import replace

POLICY_FILE = ".executor.toml"
MAX_POLICY = 2**20


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Holds a repository's `.executor.toml`."""

    setup: ShellCommands = field(default_factory=list)
    fix: ShellCommands = field(default_factory=list)
    checks: Checks | None = None  # An empty list says that there are none on purpose.
    keep: list[PathPattern] = field(default_factory=list)  # Patterns are as in .gitignore.
    protected: list[PathPattern] = field(default_factory=list)
    tests: list[PathPattern] = field(default_factory=list)  # More files that checks are made of.
    optional_filters: list[Line] = field(default_factory=list)  # Git may store files without these.
    services: list[ServiceSettings] = field(default_factory=list)

    def __post_init__(self) -> None:
        refuse_twins(self.services)
        for name in ("keep", "protected", "tests"):
            object.__setattr__(self, name, in_both_forms(getattr(self, name)))

    def overridden_by(self, repo: RepoSettings) -> "Policy":
        """Replaces each part of the policy that the host's settings give."""
        parts = {part.name: getattr(repo, part.name) for part in fields(self)}
        return replace(self, **{name: part for name, part in parts.items() if part is not None})


def in_both_forms(patterns: list[str]) -> list[str]:
    """Spells each pattern both ways, since an accent in a name may be one character or two."""
    composed = (pattern for pattern, _ in groupby(normalize("NFC", each) for each in patterns))
    return [form for each in composed for form in dict.fromkeys([each, normalize("NFD", each)])]


def parse_policy(data: bytes) -> Policy:
    from executor.config.validate import validate

    if len(data) > MAX_POLICY:
        raise too_large(POLICY_FILE, MAX_POLICY)
    return validate(Policy, parse_toml(decode(data, POLICY_FILE), POLICY_FILE), POLICY_FILE)
