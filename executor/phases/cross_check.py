"""This module shows whether a change passed its checks honestly, by crossing code and tests.

The base's tests are run on the new code, if the change touched what the checks are made of. An
agent's new tests are run on the base's code, where the test of a fix should fail. Product code
that tampers with the tests would pass any such run, so it is looked for in the text.
"""

from typing import NamedTuple

from executor.attempt.programs import run_shell
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import Trial, Verification
from executor.model.records import replace
from executor.phases.check_files import CheckFiles, find_check_files
from executor.phases.product_code import find_tampering
from executor.phases.tree import Tree
from executor.process.clock import now
from executor.sandbox.plan import Role
from executor.workspace.commits import EXECUTOR, Committer
from executor.workspace.mirror import Entry

MOST_FILES_NAMED = 100
# Of the job's time, these runs leave this much for publishing.
PUBLISHING_SHARE, LONGEST_PUBLISHING = 0.05, 120.0
REASONS = {
    Trial.FAILED: "the base's tests fail on this change",
    Trial.NOT_RUN: "the base's tests were not run on this change",
}


class _Result(NamedTuple):
    trial: Trial
    output: str | None = None  # The end of what failed.


def cross_check(tree: Tree, commit: str, verification: Verification) -> Verification:
    """Adds to a passing verification what the crossed runs show, and why a person must look."""
    branch, mirror = tree.branch, tree.branch.mirror
    fork = mirror.merge_base(branch.base_head, commit) or branch.base_head
    whole = find_check_files(branch, fork, commit)
    comparisons = [whole] if whole.bent else []
    # Tests that earlier work added to the branch are not on the base, and can be bent all the same.
    if (pushed := branch.builds_on) and pushed != fork and mirror.descends(pushed, fork):
        latest = find_check_files(branch, pushed, commit)
        if set(latest.bent).intersection(mirror.changed_paths(fork, pushed)):
            comparisons.append(latest)
    result, reasons = _Result(Trial.NOT_RUN), []
    for files in comparisons if branch.checks else ():
        result = _try_each(tree, "with the base's tests", commit, files.undoings())
        if result.trial is not Trial.PASSED:
            reasons.append(f"{files.describe(files.bent)}; {REASONS[result.trial]}.")
            break
    if branch.checks and (signs := find_tampering(mirror.git, fork, whole.product)):
        reasons.append(f"{some_of(list(map(str, signs)), 5)}; passing tests may prove nothing.")
    if whole.workflows:
        reasons.append(f"{whole.describe(whole.workflows)}, which decides what CI runs.")
    changed = {*whole.workflows, *(path for files in comparisons for path in files.bent)}
    return replace(
        verification,
        changed_check_files=sorted(changed)[:MOST_FILES_NAMED],
        base_tests_on_change=result.trial,
        base_tests_output=result.output,
        new_tests_on_base=_try_new_tests(tree, fork, whole),
        needs_approval=" ".join(reasons) or None,
    )


def _try_new_tests(tree: Tree, fork: str, files: CheckFiles) -> Trial:
    if not (tree.branch.job.agent and files.tests_written):
        return Trial.NOT_RUN
    tests = {path: files.changes[path].new for path in (*files.new_tests, *files.certain)}
    return _try_each(tree, "on the base's code", fork, [tests], setup_counts=False).trial


def _try_each(
    tree: Tree,
    heading: str,
    commit: str,
    replacements: list[dict[str, Entry]],
    *,
    setup_counts: bool = True,
) -> _Result:
    """Runs the checks on a commit with each set of files replaced, until one does not pass."""
    branch, attempt = tree.branch, tree.attempt
    reserve = min(attempt.job.timeout * PUBLISHING_SHARE, LONGEST_PUBLISHING)
    until = attempt.scope.deadline - reserve
    checks = [check for check in branch.checks if not check.defer_to_ci]
    for entries in replacements:
        if not checks or now() >= until:
            return _Result(Trial.NOT_RUN)
        mixed = branch.mirror.tree_with(commit, entries, attempt.scratch.root / "index")
        trial = Committer(branch.mirror, EXECUTOR).commit(mixed, [commit], f"Checked {heading}\n")
        tree.reset_to(trial, trial)
        try:
            tree.set_up(until)
            for check in checks:
                ended = run_shell(
                    attempt,
                    tree.place,
                    Role.CHECK,
                    check.run,
                    timeout=check.timeout,
                    until=until,
                    heading=f"check {heading}",
                )
                if not ended.ok:
                    output = f"The check `{check.name}` {ended}.\n{ended.output_tail}"
                    return _failure(output, counts=now() < until and not ended.refused)
        except AttemptError as error:
            if error.kind is not ErrorKind.SETUP_FAILED:
                raise
            return _failure(error.message, counts=setup_counts and now() < until)
        finally:
            attempt.scratch.renew_outputs()  # What these runs leave is no artifact of the job's.
    return _Result(Trial.PASSED)


def _failure(output: str, *, counts: bool) -> _Result:
    """Makes the result of a run that did not pass. One cut short or refused shows nothing."""
    return _Result(Trial.FAILED, output) if counts else _Result(Trial.NOT_RUN)
