"""Other people's text on its way into a prompt: without the host's secrets, and bounded."""

from collections.abc import Callable, Sequence

from executor.attempt.context import Attempt

CUT = "\n[cut for length]\n"


def keep_ends(text: str, limit: int) -> str:
    half = (limit - len(CUT)) // 2
    return text if len(text) <= limit else text[:half] + CUT + text[-half:]


def keep_tail(text: str, limit: int) -> str:
    return text if len(text) <= limit else CUT + text[len(CUT) - limit :]


def quote_within(
    attempt: Attempt,
    texts: Sequence[str],
    budget: int,
    shorten: Callable[[str, int], str] = keep_ends,
) -> list[str]:
    """Short texts stay whole, and long ones share the characters that those leave."""
    # Redacted first, as a secret that was cut in two is no longer recognised.
    quoted = [attempt.secrets.redact(text.replace("\0", "")) for text in texts]
    for done, at in enumerate(sorted(range(len(quoted)), key=lambda at: len(quoted[at]))):
        quoted[at] = shorten(quoted[at], budget // (len(quoted) - done))
        budget -= len(quoted[at])
    return quoted
