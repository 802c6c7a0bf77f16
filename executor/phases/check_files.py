"""This module finds which files of a change the checks are made of, and can undo just those."""

import os
import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from executor.model.errors import some_of
from executor.phases.repository import Branch
from executor.project import kinds, manifests, suites
from executor.project.commands import Reach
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
    product: dict[str, Change] = field(default_factory=dict)  # What a crossed run may leave in.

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
    services = [script for each in branch.policy.services for script in (each.run, each.ready)]
    setup = branch.reach([*branch.policy.setup, *services], before)
    # Where the job's own check names a file that the base lacks, writing it was the task.
    asked_for = Reach([check.run for check in branch.job.checks], lambda _: None).mentioned
    tests, kept = map(GitIgnoreSpec.from_lines, (branch.policy.tests, branch.policy.keep))
    tools = GitIgnoreSpec.from_lines(checks.patterns | setup.patterns)
    named = checks.certain | checks.likely | setup.certain | setup.likely
    new_sources = {
        PurePosixPath(path).stem
        for path, (old, _) in found.changes.items()
        if not old.exists and not _is_test(path, tests)
    }
    for path, (old, new) in found.changes.items():
        # A link or a submodule may stand where a pattern expects a folder.
        is_plain = all(_is_file(entry) or not entry.exists for entry in (old, new))
        name = path if is_plain else f"{path}/"
        if kinds.CI_WORKFLOWS.match_file(name):
            found.workflows.append(path)
        elif not old.exists and path in asked_for and not kinds.SOURCE_LISTS.match_file(path):
            continue
        elif _is_runner_setting(name, tools) or path in checks.certain:
            found.certain[path] = _with_new_sources(branch, path, old, new, new_sources)
        elif _is_test(name, tests):
            if not old.exists and is_plain and suites.stands_alone(path, _text(branch, new)):
                found.new_tests.append(path)
            elif not tests.match_file(name) and _may_be_product(branch, path, old):
                found.likely[path] = old
            else:
                found.certain[path] = old
        elif not old.exists and (kept.match_file(name) or suites.shadows_runner(path)):
            found.likely[path] = old
        elif _adds_local_package(branch, path, old, new):
            found.certain[path] = old
        elif manifests.is_mixed(path):
            found.certain[path] = _with_test_settings(branch, path, old, new)
        elif _is_named(path, named) or _is_within(path, checks.likely):
            found.likely[path] = _with_new_sources(branch, path, old, new, new_sources)
        if not (_is_test(name, tests) or found.certain.get(path) == old or path in found.workflows):
            found.product[path] = found.changes[path]
        # A file that needs no putting back has changed only in what is free to change.
        for group in (found.certain, found.likely):
            if group.get(path) == new:
                del group[path]
    return found


def _is_test(path: str, tests: GitIgnoreSpec) -> bool:
    return kinds.TESTS.match_file(path) or tests.match_file(path)


def _is_runner_setting(path: str, tools: GitIgnoreSpec) -> bool:
    # A tracked file among the installed packages would stand in for part of a test runner.
    in_packages = {"node_modules", "site-packages", ".venv", "venv"} & set(path.split("/"))
    return bool(in_packages) or kinds.RUNNER_SETTINGS.match_file(path) or tools.match_file(path)


def _is_named(path: str, names: set[str]) -> bool:
    """Says whether a command names this file. It may name a module without its extension."""
    return path in names or re.sub(r"\.(py|[cm]?[jt]s)\Z", "", path) in names


def _is_within(path: str, places: set[str]) -> bool:
    return any(path.startswith(f"{place}/") for place in places)


def _may_be_product(branch: Branch, path: str, old: Entry) -> bool:
    if not old.exists or suites.ONLY_TESTS.match_file(path):
        return False
    return suites.is_other_code(path, _text(branch, old))


def _adds_local_package(branch: Branch, path: str, old: Entry, new: Entry) -> bool:
    if not kinds.PACKAGE_LISTS.match_file(path):
        return False
    return manifests.adds_local_package(_text(branch, old), _text(branch, new))


def _with_new_sources(branch: Branch, path: str, old: Entry, new: Entry, stems: set[str]) -> Entry:
    """Returns a file's earlier entry. A build file outside the tests still lists new sources."""
    is_build_file = kinds.SOURCE_LISTS.match_file(path) and not kinds.TESTS.match_file(path)
    if not (stems and is_build_file and _is_file(old) and new.mode == old.mode):
        return old
    restored = manifests.with_new_sources(_text(branch, old), _text(branch, new), stems)
    return Entry(old.mode, branch.mirror.write_blob(os.fsencode(restored)))


def _with_test_settings(branch: Branch, path: str, old: Entry, new: Entry) -> Entry:
    """Returns the entry of a mixed file, as changed but with its earlier test settings."""
    if any(entry.exists and not _is_file(entry) for entry in (old, new)):
        return old  # A link can lead to any settings.
    before, after = _text(branch, old), _text(branch, new)
    if (restored := manifests.with_test_settings(path, before, after)) == after:
        return new
    # A deleted source takes its own tests with it. What relied on it fails by itself.
    if not new.exists:
        return new if path.endswith(".rs") else old
    return Entry(new.mode, branch.mirror.write_blob(os.fsencode(restored))) if restored else old


def _text(branch: Branch, entry: Entry) -> str:
    if not _is_file(entry):
        return ""
    return os.fsdecode(branch.mirror.git("cat-file", "blob", entry.id).data)


def _is_file(entry: Entry) -> bool:
    return entry.mode.startswith("100")
