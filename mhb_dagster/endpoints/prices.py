"""What a call costs: the configured price, or else the list price. An unknown price is None, never zero."""

from functools import cache
from typing import NamedTuple

from mhb_dagster.config import Endpoint
from mhb_dagster.records import Call

DEFERRED_SHARE = 0.5
SHORT_PROMPT = 50_000


class Rates(NamedTuple):
    """Dollars a token."""

    input: float
    cached: float
    cache_write: float
    output: float

    def of(self, tokens_in: float, cached: float, written: float, tokens_out: float) -> float:
        fresh = max(tokens_in - cached - written, 0)
        return fresh * self.input + cached * self.cached + written * self.cache_write + tokens_out * self.output

    def dearest(self, tokens_in: float, tokens_out: float) -> float:
        return tokens_in * max(self.input, self.cache_write) + tokens_out * self.output


@cache
def _listed(model: str, tier: str, tokens_in: int) -> Rates | None:
    """The library takes a millisecond a call, so it is asked once for each size of prompt, and not for each call."""
    from genai_prices import Usage, calc_price

    def usd(**usage: int) -> float:
        context = {"processing": "batch"} if tier == "batch" else {"service_tier": tier}
        return float(calc_price(Usage(input_tokens=tokens_in, **usage), model, price_context=context).total_price)

    try:
        fresh = usd()
        cached, written = usd(cache_read_tokens=tokens_in), usd(cache_write_tokens=tokens_in)
        return Rates(
            fresh / tokens_in, cached / tokens_in, written / tokens_in, (usd(output_tokens=1000) - fresh) / 1000
        )
    except (LookupError, ValueError):
        return None


def rates(endpoint: Endpoint, tier: str | None = None, tokens_in: int = 0) -> Rates | None:
    tier = tier or endpoint.tier
    if price := endpoint.price:
        share = (DEFERRED_SHARE if tier in ("flex", "batch") else 1) / 1e6
        cached, written = (price.input if part is None else part for part in (price.cached, price.cache_write))
        return Rates(price.input * share, cached * share, written * share, price.output * share)
    if not endpoint.model:
        return None
    return _listed(endpoint.model, tier, 1000 if tokens_in < SHORT_PROMPT else round(tokens_in, -3))


def cost(endpoint: Endpoint, call: Call) -> float | None:
    """By the tier that the provider says it used."""
    rate = rates(endpoint, call.tier or "default", call.input_tokens or 0)
    if rate is None:
        return None
    if not any(rate):
        return 0.0
    if call.input_tokens is None or call.output_tokens is None:
        return None
    if call.cached_tokens is None and rate.cached != rate.input:
        return None
    if call.cache_write_tokens is None and rate.cache_write != rate.input and endpoint.caches_explicitly:
        return None
    return rate.of(call.input_tokens, call.cached_tokens or 0, call.cache_write_tokens or 0, call.output_tokens)
