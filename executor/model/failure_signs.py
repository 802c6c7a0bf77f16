"""This module finds where the output of a failed check tells of its failure.

A test runner may print pages of passing tests before that place, and pages more after it.
"""

import re

LINES_BEFORE = 3
_COLOUR = rb"(?:\x1b\[[0-9;]*m)*"
# These begin a runner's or a compiler's report, which no passing test prints.
_REPORT = (
    rb"=+ (?:FAILURES|ERRORS) =|(?:--- )?FAIL: |not ok\b(?![^\n]*# *(?i:todo))|[Ff]ailures:\r?\n"
    rb"|[1-9]\d* failing\b|error\[\w+\]|panic: |\xe2\x97\x8f (?!Console)"  # The last is Jest's dot.
    rb"|[^\s:]{1,300}:\d+(?::\d+)?: (?:fatal )?error\b"
)
_REPORTS = rb"(?m)^" + _COLOUR + rb"[ \t]{0,16}" + _COLOUR + rb"(?:" + _REPORT + rb")"
_FAILURES = rb"FAIL(?:ED|URE)?\b|AssertionError|\xe2\x9c[\x95-\x98]"  # The last are crosses.
_ERRORS = rb"Traceback \(|ERROR\b|[Ee]rror(?: \w+\d)?:|fatal:"


def find_failure(output: bytes) -> int | None:
    """Returns the offset of the line that best shows a failure, or None if none does."""
    for sign in (_REPORTS, _FAILURES, _ERRORS):
        if found := re.search(sign, output):
            return output.rfind(b"\n", 0, found.start()) + 1
    return None


def lead_in(output: bytes, offset: int, most: int = 500) -> int:
    """Returns the offset a few lines before the line at `offset`, and at most so many bytes."""
    start = offset
    for _ in range(LINES_BEFORE):
        earlier = output.rfind(b"\n", 0, max(start - 1, 0)) + 1
        start = earlier if offset - earlier <= most else start
    return start
