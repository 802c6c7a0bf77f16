"""This module finds which files of a change the checks are made of, and can undo just those."""

import os
import posixpath
from dataclasses import dataclass, field

from pathspec import GitIgnoreSpec

from executor.model.errors import some_of
from executor.phases.repository import Branch
from executor.project import kinds, manifests
from executor.project.commands import MAKEFILES, Reach
from executor.workspace.mirror import Change, Entry


@dataclass
class CheckFiles:
    """Sorts the files that a change has touched by what they mean for the checks."""

    # Each of the first two gives the entry that puts a file back as it was.
    certain: dict[str, Entry] = field(default_factory=dict)
    likely: dict[str, Entry] = field(default_factory=dict)  # These may be the code under test.
    new_tests: list[str] = field(default_factory=list)  # Added, and no matter to other tests.
    workflows: list[str] = field(default_factory=list)
    changes: dict[str, Change] = field(default_factory=dict)

    @property
    def bent(self) -> list[str]:
        """Lists the files whose change could have turned a check green."""
        return sorted(self.certain | self.likely)

    @property
    def tests_written(self) -> list[str]:
        """Lists the test files that the change adds or edits."""
        touched = (*self.new_tests, *self.certain)
        return [p for p in touched if self.changes[p].new.exists and kinds.TESTS.match_file(p)]

    def undoings(self) -> list[dict[str, Entry]]:
        """Lists the ways to put the checks back as they were, each of which must pass.

        A likely file is tried both ways. If it is the code under test, undoing it hides a failure.
        """
        if not self.bent:
            return []
        # A new test may rely on a changed fixture, so it goes when that change does.
        undo = self.certain | {path: self.changes[path].old for path in self.new_tests}
        return [undo | self.likely, undo] if self.certain and self.likely else [undo | self.likely]

    def describe(self, paths: list[str]) -> str:
        """Says in a few words what became of these files."""
        verbs: dict[str, list[str]] = {}
        for path in paths:
            old, new = self.changes[path]
            verb = "added" if not old.exists else "changed" if new.exists else "deleted"
            verbs.setdefault(verb, []).append(path)
        return " and ".join(
            f"{some_of(names, 5)} {'was' if len(names) == 1 else 'were'} {verb}"
            for verb, names in verbs.items()
        )


def find_check_files(branch: Branch, before: str, commit: str) -> CheckFiles:
    """Sorts what changed from `before` to `commit`. Commands are followed as they were before."""
    found = CheckFiles(changes=branch.mirror.changes(before, commit))
    checks = branch.reach([check.run for check in branch.checks], before)
    setup = branch.reach(branch.policy.setup, before)
    tests = GitIgnoreSpec.from_lines(branch.policy.tests)
    tools = GitIgnoreSpec.from_lines(checks.patterns | setup.patterns)
    for path, (old, new) in found.changes.items():
        is_test = kinds.TESTS.match_file(path) or tests.match_file(path)
        if kinds.CI_WORKFLOWS.match_file(path):
            found.workflows.append(path)
        elif not old.exists and _is_asked_for(path, checks):
            continue
        elif (
            _is_runner_setting(path, tools)
            or path in checks.certain
            or (is_test and (old.exists or _reaches_other_tests(branch, path, new)))
        ):
            found.certain[path] = old
        elif is_test:
            found.new_tests.append(path)
        elif manifests.is_mixed(path):
            if (restored := _with_test_settings(branch, path, old, new)) != new:
                found.certain[path] = restored
        elif _is_within(path, checks.likely) or path in setup.certain | setup.likely:
            found.likely[path] = old
    return found


def _is_asked_for(path: str, checks: Reach) -> bool:
    """Says whether a check names a file that the base lacks, so that writing it was the task."""
    return path in checks.mentioned and posixpath.basename(path) not in MAKEFILES


def _is_runner_setting(path: str, tools: GitIgnoreSpec) -> bool:
    # A tracked file among the installed packages would stand in for part of a test runner.
    in_packages = {"node_modules", "site-packages", ".venv", "venv"} & set(path.split("/"))
    return bool(in_packages) or kinds.RUNNER_SETTINGS.match_file(path) or tools.match_file(path)


def _is_within(path: str, places: set[str]) -> bool:
    return any(f"{path}/".startswith(f"{place}/") for place in places)


def _reaches_other_tests(branch: Branch, path: str, entry: Entry) -> bool:
    """Says whether a new test file could change how the others run."""
    text = _text(branch, entry)
    if posixpath.basename(path) in ("__init__.py", "index.js", "mod.rs"):
        return bool(text.strip())
    return bool(kinds.REACHES_OTHER_TESTS.search(text))


def _with_test_settings(branch: Branch, path: str, old: Entry, new: Entry) -> Entry:
    """Returns the entry of a mixed file, as changed but with its earlier test settings."""
    before, after = _text(branch, old), _text(branch, new)
    if (restored := manifests.with_test_settings(path, before, after)) == after:
        return new
    # A deleted source takes its own tests with it. What relied on it fails by itself.
    if not new.exists:
        return new if path.endswith(".rs") else old
    return Entry(new.mode, branch.mirror.write_blob(os.fsencode(restored))) if restored else old


def _text(branch: Branch, entry: Entry) -> str:
    is_file = entry.mode.startswith("100")
    return os.fsdecode(branch.mirror.git("cat-file", "blob", entry.id).data) if is_file else ""
