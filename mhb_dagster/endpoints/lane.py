"""One endpoint within one run: its connection, pace, prices and ledger. The order of calls is left to the loop."""

import asyncio
import random
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import httpx2
import orjson

from mhb_dagster.config import Config, Endpoint
from mhb_dagster.endpoints import prices, replies, requests
from mhb_dagster.endpoints.client import TRANSPORT_FAULTS, Client
from mhb_dagster.endpoints.pacing import Rate, Window
from mhb_dagster.records import Ask, Call, Json, Prompt, digest, plain
from mhb_dagster.store.ledger import Ledger, Writer

TOKENS = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens")
# A first call is taken to write this much. The guess fades slowly, as the first answers to come are the shortest.
UNSEEN_OUTPUT = 16_000
HEARTBEAT_SECONDS = 1.0


@dataclass
class Tally:
    """What one step bought."""

    counts: Counter[str] = field(default_factory=Counter)
    usd: float = 0.0
    gave_up: Counter[str] = field(default_factory=Counter)
    errors: dict[str, str] = field(default_factory=dict)
    stopped: str | None = None

    def add(self, call: Call) -> None:
        self.counts["calls"] += 1
        self.counts["failed_calls"] += not call.settled
        self.counts["calls_of_unknown_cost"] += call.usd is None
        self.usd += call.usd or 0
        for name in TOKENS:
            self.counts[name] += getattr(call, name) or 0

    def give_up(self, call: Call) -> None:
        self.gave_up[call.outcome] += 1
        if call.error:
            self.errors[call.outcome] = call.error

    @property
    def problems(self) -> list[str]:
        failures = [f"{n:,} calls: {cause(outcome, self.errors.get(outcome))}" for outcome, n in self.gave_up.items()]
        return [*failures, *filter(None, [self.stopped])]


def cause(outcome: str, error: str | None) -> str:
    said = f" ({error.splitlines()[0][:300]})" if error else ""
    return f"{replies.MEANING.get(outcome, outcome)}{said}."


class Lane:
    def __init__(self, config: Config, name: str, endpoint: Endpoint, ledger: Ledger) -> None:
        self.name, self.endpoint, self.ledger = name, endpoint, ledger
        self.client, self.writer = Client(config, endpoint), Writer(ledger)
        self.window, self.rate = Window(endpoint.max_concurrency, endpoint.patience), Rate(endpoint)
        self.starting = asyncio.Lock()
        self.in_flight = 0
        self.last_success: float | None = None
        # Tasks with a call that was given up since the last success.
        self.failing: set[str] = set()
        self.failed_before = set(ledger.failed)
        self._shared_as = f"pace/{digest(config.address(endpoint), endpoint.model, size=8)}"
        self._seen, self._most_output, self._most_density = 0, 0, 0.0

    async def call(self, ask: Ask, body: Json, prompt: Prompt) -> tuple[Call, Mapping[str, str]]:
        started, headers = time.monotonic(), {}  # type: float, Mapping[str, str]
        self.in_flight += 1
        try:
            # The HTTP client's own timeout starts again with each byte, and a stalled proxy may keep sending spaces.
            async with asyncio.timeout(self.endpoint.patience):
                status, headers, payload = await self.client.post(orjson.dumps(body))
            call = replies.classify(self.endpoint, ask, status, payload)
        except TRANSPORT_FAULTS as fault:
            # Once a request has gone out, the provider may bill it whether or not its answer arrives.
            outcome = "timeout" if isinstance(fault, httpx2.ReadTimeout | TimeoutError) else "error"
            usd = 0.0 if isinstance(fault, httpx2.ConnectError) or "Cannot connect" in str(fault) else None
            call = Call(ask.key, ask.version, ask.task_id, outcome, error=str(fault) or type(fault).__name__, usd=usd)
        finally:
            self.in_flight -= 1
        call.seconds, call.prompt_characters = round(time.monotonic() - started, 3), requests.characters(prompt)
        if self._cut_short(call, prompt):
            call.outcome, call.settled = "prompt_cut", False
        self.rate.learn(headers)
        return self.finished(call), headers

    def _cut_short(self, call: Call, prompt: Prompt) -> bool:
        """Every word takes a token at least, so a smaller count means that the server dropped part of the prompt."""
        tokens = call.input_tokens or 0
        if self.endpoint.speaks_openai or tokens < 2000 or (call.prompt_characters or 0) < 4.5 * tokens:
            return False
        return tokens < 0.9 * sum(len(message["content"].split()) for message in plain(prompt))

    def finished(self, call: Call) -> Call:
        if call.usd is None:
            call.usd = prices.cost(self.endpoint, call)
        if call.error:
            call.error = self.client.redacted(call.error)
        if call.output_tokens is not None:
            self._seen += 1
            self._most_output = max(self._most_output, call.output_tokens)
        if call.input_tokens and call.prompt_characters:
            self._most_density = max(self._most_density, min(call.input_tokens / call.prompt_characters, 2))
        return call

    def estimate(self, characters: int) -> tuple[float, float]:
        """The most that a call is expected to cost, and what it must have room for when it goes alone."""
        rate = prices.rates(self.endpoint)
        assert rate is not None, "a cap is refused for an endpoint with no price"
        tokens_in, params = characters * (self._most_density or 0.3), self.endpoint.params
        stated = params.get("max_completion_tokens") or params.get("max_tokens")
        most = max(1.25 * self._most_output, UNSEEN_OUTPUT * 4 / (4 + self._seen))
        if isinstance(stated, int):
            most = max(min(most, stated), self._most_output)
        return rate.dearest(tokens_in, most), rate.dearest(tokens_in, self._most_output)

    def charge(self, call: Call) -> float:
        """What counts against the cap. A call of unknown cost counts as a dear one."""
        rate = prices.rates(self.endpoint, call.tier)
        if call.usd is not None or rate is None:
            return call.usd or 0.0
        tokens_out = call.output_tokens or self._most_output or 1000 + len(call.reply or "") / 3
        return rate.dearest(call.input_tokens or (call.prompt_characters or 0) / 3, tokens_out)

    def backoff(self, attempt: int) -> float:
        return float(min(0.25 * 2 ** min(attempt - 1, 8), 60) * random.uniform(0.5, 1.25))

    async def keep_in_step(self, done: asyncio.Event) -> None:
        """Runs that call the same endpoint tell each other so through the store. They split its limits and pauses."""
        store, mine = self.ledger.store, f"{self._shared_as}/{uuid.uuid4().hex}.json"

        def exchange() -> None:
            now, offset = time.time(), time.time() - time.monotonic()
            store.write(mine, {"at": now, "paused_until": self.rate.paused_until + offset})
            runs = store.read_all(self._shared_as)
            live = [run for run in runs.values() if now - run["at"] < 4 * HEARTBEAT_SECONDS]
            self.rate.sharers = max(len(live), 1)
            self.rate.paused_until = max([self.rate.paused_until, *(run["paused_until"] - offset for run in live)])
            store.remove(name for name, run in runs.items() if now - run["at"] > 600)

        while not done.is_set():
            await asyncio.to_thread(exchange)
            await pause(done, HEARTBEAT_SECONDS)
        await asyncio.to_thread(store.remove, [mine])


async def pause(until: asyncio.Event, seconds: float) -> None:
    try:
        async with asyncio.timeout(seconds):
            await until.wait()
    except TimeoutError:
        pass
