"""This module words a subject as a repository's own history words them.

It knows Conventional Commits, and a leading area as in `net/http: ...` or `[parser] ...`.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence

TYPES = "feat|fix|docs|style|refactor|perf|test|build|ci|chore|revert"
CONVENTIONAL = re.compile(rf"(?:{TYPES})(?:\([^)]+\))?!?: ")
AREA = re.compile(r"(?![A-Z]+-\d)[\w./-]+: |\[(?![A-Z]+-\d)[\w./ -]+\] ")
TICKET = re.compile(r"([A-Z][A-Z0-9]+-\d+): (.*)")
BRACKETED_TICKET = re.compile(r"\[[A-Z][A-Z0-9]+-\d+\] ")
FEWEST_EXAMPLES, USUAL_SHARE = 3, 0.6
TYPES_BY_PATH = {
    "docs": r"^docs?/|\.(md|rst|adoc)$",
    "ci": r"^\.(github|gitea)/workflows/",
    "test": r"(^|/)(tests?|__tests__|spec)/|(^|/)test_|[._](test|spec)\.\w+$",
}
TYPES_BY_WORD = {
    "feat": r"^(add|implement|support|allow|introduce|create|enable|let)\b",
    "refactor": r"^(refactor|rename|move|extract|simplify|split)\b",
    "perf": r"^(speed up|optimi[sz]e)\b",
    "fix": r"\b(fix|repair|correct|prevent|bug|crash|fail|broken|wrong)(e?s|ed)?\b",
}


def in_convention(
    subject: str,
    paths: Sequence[str],
    history: Sequence[str],
    nearby: Callable[[], Sequence[str]],
    own: Sequence[str] = (),
) -> str:
    """Returns the subject in the form that most of `history` has, or else as it is.

    `nearby` gives the subjects of earlier commits to the same files, and `own` the worker's.
    """
    ticket = TICKET.fullmatch(subject)
    if ticket and _is_usual(BRACKETED_TICKET, history):
        return f"[{ticket[1]}] {ticket[2]}"
    form = next((each for each in (CONVENTIONAL, AREA) if _is_usual(each, history)), None)
    if not form:
        return subject
    words = f"{ticket[2]} ({ticket[1]})" if ticket else subject
    if form.match(words):
        return words
    prefix = _commonest(form, own) or (
        f"{_type_of(words, paths)}: " if form is CONVENTIONAL else _commonest(form, nearby())
    )
    if not prefix:
        return subject
    starts = [each[found.end() :][:1] for each in history if (found := form.match(each))]
    if sum(map(str.islower, starts)) * 2 >= len(starts) and re.match(r"[A-Z][a-z]*\b", words):
        words = words[0].lower() + words[1:]
    return prefix + re.sub(r"(?<!\.)\.$", "", words)


def _is_usual(form: re.Pattern[str], history: Sequence[str]) -> bool:
    count = sum(bool(form.match(each)) for each in history)
    return count >= max(FEWEST_EXAMPLES, USUAL_SHARE * len(history))


def _commonest(form: re.Pattern[str], subjects: Sequence[str]) -> str | None:
    prefixes = Counter(found[0] for each in subjects if (found := form.match(each)))
    return max(prefixes, key=prefixes.__getitem__, default=None)


def _type_of(words: str, paths: Sequence[str]) -> str:
    """Guesses a change's type. In doubt it is `chore`, for which no tool makes a release."""
    for name, pattern in TYPES_BY_PATH.items():
        if paths and all(re.search(pattern, path) for path in paths):
            return name
    return next((n for n, p in TYPES_BY_WORD.items() if re.search(p, words.lower())), "chore")
