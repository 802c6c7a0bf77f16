"""This program prints a model's published prices, from the table that `genai-prices` ships.

It reads `[model, host, options]` as JSON, and prints a list of `prices.Rates`. It uses no network.
"""

import json
import re
import sys
from contextlib import suppress
from decimal import Decimal
from typing import Any

from genai_prices import Usage, calc_price
from genai_prices.types import ModelPrice, TieredPrices

FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "searches": "web_searches_kcount",
}


def tiers(model: str, host: str, options: dict[str, str]) -> list[dict[str, float]]:
    """Returns the rates for each size of request, or none for a model that is not listed."""
    if not (found := _find(model, host, options)) or getattr(found, "input_mtok", None) is None:
        return []
    prices = {ours: p for ours, theirs in FIELDS.items() if (p := getattr(found, theirs, None))}
    starts = {t.start for p in prices.values() if isinstance(p, TieredPrices) for t in p.tiers}
    return [
        {"above": start, "input": 0, "output": 0} | {n: _rate(p, start) for n, p in prices.items()}
        for start in sorted({-1, *starts})
    ]


def _find(model: str, host: str, options: dict[str, str]) -> ModelPrice | None:
    """Looks for the model at its service, and then at its maker, as for a company's gateway."""
    ways: list[tuple[str, dict[str, Any]]] = [
        (model, {"provider_api_url": host}),
        (model, {}),
        (model.rpartition("/")[2], {}),
        (re.sub(r"^.*\b(anthropic|openai)\.|(-v\d+(:\d+)?|@\w+)$", "", model), {}),  # At a cloud.
    ]
    for name, where in ways:
        with suppress(LookupError):
            return calc_price(Usage(), name, price_context=options, **where).model_price
    return None


def _rate(price: Decimal | TieredPrices, start: int) -> float:
    if isinstance(price, TieredPrices):
        return float([price.base, *(t.price for t in price.tiers if t.start <= start)][-1])
    return float(price)


if __name__ == "__main__":
    print(json.dumps(tiers(*json.load(sys.stdin))))
