"""The meter adds up what an agent's requests use, and admits none once a cap is reached.

An answer's cost is known only at its end. So while answers are under way, each holds back the most
that it could cost, and a further request waits unless the cap has room beyond that. However many
requests an agent sends at once, it therefore passes its cap by one answer at most.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Literal, Protocol

import msgspec

from executor.config.agents import Prices
from executor.gateway.model.prices import Rates, cost_of, list_price
from executor.gateway.model.usage import Question, Tokens
from executor.model.errors import ErrorKind
from executor.process.messages import Message

LONGEST_ANSWER = 128_000  # Tokens, where a request sets no limit.
MOST_MODELS = 32
LONGEST_NAME = 200
RECHECK = 1.0  # Seconds between looks at whether a request that waits still has its sender.
# For a model that is too new to be listed. It is about what Anthropic's large models cost.
STAND_IN = Rates(input=5, output=25, cache_read=0.5, cache_write=6.25, cache_write_1h=10)


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """Says what an agent may spend, and at which prices."""

    budget: float | None = None  # Dollars for this launch.
    daily_cap: float | None = None
    prices: Prices | None = None
    may_guess_price: bool = False  # Under a cap, an unlisted model counts as `STAND_IN`.

    @property
    def has_cap(self) -> bool:
        return self.budget is not None or self.daily_cap is not None


class Spent(Message):
    """Tells the attempt the totals of this launch so far."""

    input_tokens: int
    output_tokens: int
    cost: float | None  # None where no model that was asked has a price.
    is_final: bool = True  # Else the answer that brought this is still under way.


class Unpriced(Message):
    """Tells the attempt of a model with no known price, and whether `STAND_IN` is used."""

    model: str
    guessed: bool


class Stopped(Message):
    """Tells the attempt that a request was refused, and that the agent cannot go on."""

    why: Literal["job_cap", "daily_cap", "no_price"]
    model: str


class AccountRefused(Message):
    """Tells the attempt that the service has refused the account, and not just one request."""

    kind: ErrorKind
    text: str


News = Spent | Unpriced | Stopped | AccountRefused


class Day(Protocol):
    """Holds an agent's spending today, which all attempts on the host share."""

    def spent_today(self) -> float: ...

    def add_spending(self, dollars: float) -> None: ...


class CapError(Exception):
    """Says that a request may not be sent, because of a cap."""


@dataclass(eq=False)
class Bill:
    """Holds what one request has used so far."""

    rates: Callable[[], list[Rates]]  # It waits until they have been looked up.
    most: float  # The dollars that it could come to.
    tokens: Tokens = Tokens()  # noqa: RUF009 - It is immutable.
    cost: float = 0.0


class Meter:
    """Counts for one launch of an agent. Each request has a thread of its own."""

    def __init__(self, terms: Terms, day: Day, tell: Callable[[News], None]) -> None:
        self.terms, self._day, self._tell = terms, day, tell
        self._changed = threading.Condition()
        self._open: set[Bill] = set()
        self._spent = Spent(0, 0, None)
        self._looking_up = threading.Lock()
        self._rates: dict[tuple[str, ...], list[Rates]] = {}

    @contextmanager
    def admit(
        self, request: Question, size: int, host: str, is_wanted: Callable[[], bool]
    ) -> Iterator[Bill]:
        """Waits until the caps have room for a request, or raises `CapError` if none is left."""
        model = (request.model or "a request with no model")[:LONGEST_NAME]
        bill = Bill(partial(self._rates_for, model, host, request), 0.0)
        if not self.terms.has_cap:  # Only the answer needs the price, so the request need not wait.
            threading.Thread(target=bill.rates, daemon=True).start()
        elif rates := bill.rates():
            bill.most = cost_of(_most_tokens(request, size), rates)
        else:
            raise self._stop(Stopped("no_price", model))
        with self._changed:
            while self._room(model) <= sum(max(0, b.most - b.cost) for b in self._open):
                self._changed.wait(RECHECK)
                if not is_wanted():
                    raise ConnectionAbortedError
            self._open.add(bill)
        try:
            yield bill
        finally:
            with self._changed:
                self._open.remove(bill)
                self._changed.notify_all()

    def count(self, bill: Bill, tokens: Tokens, *, is_final: bool) -> None:
        """Replaces a request's figures, and passes the change on to the attempt and the day."""
        if tokens == bill.tokens:
            return
        cost = cost_of(tokens, rates) if (rates := bill.rates()) else 0.0
        with self._changed:
            before, more = self._spent, cost - bill.cost
            self._spent = Spent(
                before.input_tokens + tokens.input - bill.tokens.input,
                before.output_tokens + tokens.output - bill.tokens.output,
                round((before.cost or 0) + more, 9) if rates else before.cost,
                is_final,
            )
            bill.tokens, bill.cost = tokens, cost
            self._tell(self._spent)
            if more:
                with suppress(OSError):  # A full disk must not cut off an answer that is paid for.
                    self._day.add_spending(more)

    def note_refusal(self, kind: ErrorKind, text: str) -> None:
        """Passes on that the service has refused the account."""
        with self._changed:
            self._tell(AccountRefused(kind, text))

    def _room(self, model: str) -> float:
        """Returns the dollars left under the nearer cap, and raises `CapError` if none are."""
        budget, daily = self.terms.budget, self.terms.daily_cap
        for_job = inf if budget is None else round(budget - (self._spent.cost or 0), 9)
        for_day = inf if daily is None else daily - self._day.spent_today()
        if min(for_job, for_day) <= 0:
            raise self._stop(Stopped("job_cap" if for_job <= 0 else "daily_cap", model))
        return min(for_job, for_day)

    def _stop(self, news: Stopped) -> CapError:
        with self._changed:
            self._tell(news)
        if news.why == "no_price":
            return CapError(f"No price is known for {news.model}, so the cap could not hold.")
        return CapError("The agent has spent what it may.")

    def _rates_for(self, model: str, host: str, request: Question) -> list[Rates]:
        if self.terms.prices:
            return [Rates.of(self.terms.prices)]
        chosen = {"service_tier": request.service_tier, "speed": request.speed}
        options = {name: value[:LONGEST_NAME] for name, value in chosen.items() if value}
        key = (model, host, repr(options))
        guess = [STAND_IN] if self.terms.has_cap and self.terms.may_guess_price else []
        with self._looking_up:
            if key not in self._rates and len(self._rates) < MOST_MODELS:
                listed = list_price(model, host, options)
                self._rates[key] = listed or guess
                if not listed:
                    with self._changed:
                        self._tell(Unpriced(model, bool(guess)))
            return self._rates.get(key, guess)


def _most_tokens(request: Question, size: int) -> Tokens:
    """Returns more tokens than a request is likely to use, all at the dearest rate for input."""
    limits = (request.max_tokens, request.max_output_tokens, request.max_completion_tokens)
    output = min(max(0, *(n or 0 for n in limits)) or LONGEST_ANSWER, LONGEST_ANSWER)
    return Tokens(size // 2, output, cache_write=size // 2, cache_write_1h=size // 2)
