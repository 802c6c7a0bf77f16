"""This module tries what a `follow` will ask of a forge, and changes nothing there.

A right to write is tried with a request that cannot succeed. A forge checks the right first, so
only a login that lacks it is answered with 403.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from executor.config.settings import MergeMethod
from executor.forge.api import Api, Query
from executor.forge.protocol import Gap


class Trial(NamedTuple):
    """Describes a request that shows whether the login has one right."""

    right: str  # As the forge's own settings name it.
    purpose: str
    path: str
    query: Query | None = None
    body: object = None  # With one, the request is a POST.
    is_needed: bool = True


def missing_rights(api: Api, trials: Iterable[Trial]) -> Iterator[Gap]:
    """Yields a gap for each trial that is refused."""
    for trial in trials:
        method, answers = "GET" if trial.body is None else "POST", (403, 404, 409, 410, 422)
        reply = api.send(method, trial.path, trial.body, query=trial.query, allow=answers)
        if reply.status == 403:
            text = f"The login lacks `{trial.right}`, which it needs to {trial.purpose}."
            yield Gap(text, trial.is_needed)


def opening_a_pull(right: str, base: str) -> Trial:
    """Returns the trial that asks for a pull request from a branch into itself."""
    body = {"head": base, "base": base, "title": "A trial of the executor's login"}
    return Trial(right, "open pull requests", "/pulls", body=body)


def switched_off(wanted: MergeMethod, allowed: Collection[str], base: str) -> Iterator[Gap]:
    """Yields a gap if the base does not take the merge method of the settings."""
    if wanted not in allowed:
        others = " or ".join(f'"{method}"' for method in MergeMethod if method in allowed)
        remedy = f"Set merge_method = {others}." if others else "Allow it in the forge's settings."
        yield Gap(f'The merge method "{wanted}" is switched off for {base}. {remedy}')
