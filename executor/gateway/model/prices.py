"""This module turns tokens into dollars, at the settings' prices or else at the maker's own.

The makers' prices come from `genai-prices`. It would add 30 MB to the supervisor and so to every
fork, so a short-lived program, `list_prices`, looks each model up.
"""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import msgspec

from executor.config.agents import Prices
from executor.gateway.model.usage import Tokens

LOOK_UP = (sys.executable, "-P", "-m", "executor.gateway.model.list_prices")
LOOK_UP_TIMEOUT = 60.0


class Rates(msgspec.Struct, frozen=True, kw_only=True):
    """Gives the dollars for a million of each kind of token, and for a thousand searches."""

    above: int = -1  # They apply to a request with more input tokens than this.
    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    searches: float | None = None

    @classmethod
    def of(cls, prices: Prices) -> Self:
        """Returns the rates that the settings give."""
        read, write = prices.cached_input, prices.cache_write
        return cls(input=prices.input, output=prices.output, cache_read=read, cache_write=write)


def cost_of(tokens: Tokens, tiers: Sequence[Rates]) -> float:
    """Returns the dollars for one answer. A cached token with no rate costs what input does."""
    rates = [tier for tier in tiers if tokens.input > tier.above][-1]
    write = rates.cache_write or rates.input
    for_an_hour = min(tokens.cache_write_1h, tokens.cache_write)
    millionths = (
        max(0, tokens.input - tokens.cache_read - tokens.cache_write) * rates.input
        + tokens.cache_read * (rates.cache_read or rates.input)
        + (tokens.cache_write - for_an_hour) * write
        + for_an_hour * (rates.cache_write_1h or write)
        + tokens.output * rates.output
    )
    return millionths / 1e6 + tokens.searches * (rates.searches or 0) / 1e3


def list_price(model: str, host: str, options: dict[str, str]) -> list[Rates]:
    """Returns a model's published rates from the lowest tier up, or none if it is not known."""
    question = msgspec.json.encode([model, host, options])
    with suppress(OSError, subprocess.SubprocessError, msgspec.DecodeError):
        done = subprocess.run(LOOK_UP, input=question, capture_output=True, timeout=LOOK_UP_TIMEOUT)
        return msgspec.json.decode(done.stdout, type=list[Rates])
    return []
