"""The Batch API. A batch is written down before it is made, so that a restart picks it up and never buys it again."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import openai
import orjson

from mhb_dagster.endpoints import replies, requests
from mhb_dagster.endpoints.lane import Lane, cause, pause
from mhb_dagster.endpoints.loop import Job, Purchase
from mhb_dagster.records import Ask, Call, Expect, Json, digest

MOST_LINES = 50_000
MOST_BYTES = 190_000_000
ROUNDS = 4
ENDED = ("completed", "failed", "expired", "cancelled")


@dataclass
class Draft:
    file: IO[bytes]
    # For each key: its task, what is expected of the answer, and the length of its prompt.
    asks: dict[str, tuple[str, Expect | None, int]] = field(default_factory=dict)


class Batches:
    def __init__(self, purchase: Purchase, lane: Lane, version: str) -> None:
        self.purchase, self.lane, self.version, self.store = purchase, lane, version, lane.ledger.store
        self.folder = f"batches/{lane.ledger.folder}/{version}"
        self.sdk = lane.client.sdk
        # Reading is safe to repeat. Making a batch is not.
        self.reading = self.sdk.with_options(max_retries=6)
        self.tries: Counter[str] = Counter()
        self.most_bytes, self.one_at_a_time = MOST_BYTES, False
        self._reserved: dict[str, float] = {}
        self._judged: dict[str, str] = {}

    async def round(self, jobs: Sequence[Job]) -> bool:
        """Collects the open batches, or else sends what is wanted and collects that. False if there was nothing."""
        try:
            if not self.store.sizes(self.folder) and self.lane.endpoint.tier == "batch":
                for draft in self._drafts(self._wanted(jobs)):
                    await self._submit(draft)
            opened = self.store.read_all(self.folder)
            if opened:
                self._judged = {ask.key: ask.quoted for ask, _ in self._wanted(jobs)}
            for name, record in opened.items():
                await self._collect(name, record)
            return bool(opened)
        except openai.OpenAIError as fault:
            reason = f"The Batch API of {self.lane.name} failed ({self.lane.client.redacted(str(fault))[:300]})."
            if isinstance(fault, openai.NotFoundError):
                reason += f" If a batch is gone for good, delete its record in {self.store.url}/{self.folder}."
            self.purchase.stop(f"{reason} Open batches are kept.")
            return False

    def _wanted(self, jobs: Sequence[Job]) -> Iterator[tuple[Ask, set[str]]]:
        for job in jobs:
            asks = [ask for ask in job() if ask.version == self.version and ask.key not in self.purchase.given_up]
            shared = requests.shared_prefixes(asks)
            yield from ((ask, shared) for ask in asks)

    def _drafts(self, wanted: Iterable[tuple[Ask, set[str]]]) -> Iterator[Draft]:
        budget, draft = self.purchase.budget, Draft(tempfile.TemporaryFile())  # noqa: SIM115
        for ask, shared in wanted:
            if ask.key in self._reserved:
                continue
            body, prompt = requests.body(self.lane.endpoint, ask, shared)
            line = orjson.dumps({"custom_id": ask.key, "method": "POST", "url": "/v1/chat/completions", "body": body})
            if draft.asks and (len(draft.asks) == MOST_LINES or draft.file.tell() + len(line) >= self.most_bytes):
                yield draft
                if self.one_at_a_time or self.purchase.stopped.is_set():
                    return
                draft = Draft(tempfile.TemporaryFile())  # noqa: SIM115
            reserved = budget.reserve(*self.lane.estimate(requests.characters(prompt)), share=1) if budget else 0.0
            if reserved is None:
                if not self._reserved:
                    self.purchase.stop_at_cap()
                break
            self._reserved[ask.key] = reserved
            draft.file.write(line + b"\n")
            draft.asks[ask.key] = (ask.task_id, ask.expect, requests.characters(prompt))
        with draft.file:
            if draft.asks:
                yield draft

    async def _submit(self, draft: Draft) -> None:
        with draft.file:
            size = draft.file.tell()
            draft.file.seek(0)
            uploaded = await self.reading.files.create(file=("mhb.jsonl", draft.file.read()), purpose="batch")
        if not self.purchase.still_held():
            self.purchase.stop("The lease on this work could not be renewed, so another machine may take it over.")
            return
        asks = {key: [task, expect and list(expect), length] for key, (task, expect, length) in draft.asks.items()}
        name = f"{self.folder}/{digest(uploaded.id, size=8)}.json"
        record: Json = {"file": uploaded.id, "bytes": size, "batch": None, "asks": asks}
        self.store.write(name, record)
        batch = await self.sdk.batches.create(
            input_file_id=uploaded.id, endpoint="/v1/chat/completions", completion_window="24h"
        )
        self.store.write(name, record | {"batch": batch.id})

    async def _collect(self, name: str, record: Json) -> None:
        batch_id = record["batch"] or await anext(
            (batch.id async for batch in self.reading.batches.list(limit=100) if batch.input_file_id == record["file"]),
            None,
        )
        files: list[str | None] = [record["file"]]
        if batch_id:
            delay = 0.5
            while (batch := await self.reading.batches.retrieve(batch_id)).status not in ENDED:
                await pause(self.purchase.stopped, delay := min(delay * 1.2, 60))
                if self.purchase.stopped.is_set():
                    return
            files += [batch.output_file_id, batch.error_file_id]
            await self._store(batch, record)
        self.store.remove([name])
        # The files hold the benchmark's text, which should not outlive the batch at the provider.
        await asyncio.gather(*(self.sdk.files.delete(file) for file in files if file), return_exceptions=True)

    async def _store(self, batch: Any, record: Json) -> None:
        errors = (batch.errors.data or []) if batch.errors else []
        calls = {}
        if batch.status == "failed" and any(error.code == "token_limit_exceeded" for error in errors):
            self._narrow(record)
        else:
            for file in filter(None, (batch.output_file_id, batch.error_file_id)):
                async with self.reading.files.with_streaming_response.content(file) as response:
                    content = await response.read()
                for line in map(replies.parsed, content.splitlines()):
                    if isinstance(line, dict) and (key := str(line.get("custom_id"))) in record["asks"]:
                        calls[key] = self._call(key, record, line)
            error = "; ".join(str(error.message) for error in errors)[:2000] or None
            for key in record["asks"].keys() - calls.keys():
                calls[key] = self.lane.finished(Call(key, self.version, record["asks"][key][0], "expired", error=error))
            if batch.status in ("failed", "cancelled"):
                self.purchase.stop(
                    f"Batch {batch.id} of {self.lane.name} {batch.status}: {error or 'no reason given'}."
                )
        self._account(batch.id, record, calls)

    def _narrow(self, record: Json) -> None:
        """The provider's queue holds less than was sent, and does not say how much."""
        if len(record["asks"]) == 1:
            self.purchase.stop(f"The batch queue of {self.lane.name} is full. Wait for other batches to end.")
        self.most_bytes, self.one_at_a_time = min(self.most_bytes, record["bytes"] // 2), True

    def _call(self, key: str, record: Json, line: Json) -> Call:
        task_id, stored, length = record["asks"][key]
        expect = stored and Expect(stored[0], *map(tuple, stored[1:4]), stored[4])  # type: ignore[arg-type,call-arg]
        ask = Ask(task_id, list, expect, quoted=self._judged.pop(key, ""), version=self.version, key=key)
        response = line.get("response") or {"status_code": 500, "body": {"error": line.get("error")}}
        call = replies.classify(self.lane.endpoint, ask, response.get("status_code") or 500, response.get("body"))
        call.tier, call.prompt_characters = "batch", length
        return self.lane.finished(call)

    def _account(self, batch_id: str, record: Json, calls: dict[str, Call]) -> None:
        purchase, ledger = self.purchase, self.lane.ledger
        for key, call in calls.items():
            self.tries[key] += 1
            call.call_id, call.run_id = digest(batch_id, key, size=10), purchase.run_id
            is_last = self.tries[key] >= (1 if call.outcome in ("blocked", "rejected") else ROUNDS)
            call.settled = call.settled or (call.outcome == "empty" and is_last)
            if call.outcome in replies.FATAL:
                purchase.stop(f"Stopped calling {self.lane.name}: {cause(call.outcome, call.error)}")
            elif is_last and not call.settled:
                purchase.given_up.add(key)
                purchase.tally.give_up(call)
        # A crash may have come between storing this batch and closing its record.
        if calls and not any(calls[min(calls)].call_id.encode() in raw for raw in ledger.raw_lines()):
            ledger.add(list(calls.values()))
            for call in calls.values():
                purchase.tally.add(call)
        if len(calls) >= 20 and not any(
            call.settled or call.outcome in ("expired", "blocked") for call in calls.values()
        ):
            worst = calls[min(calls)]
            purchase.stop(f"Every call in a batch of {self.lane.name} failed: {cause(worst.outcome, worst.error)}")
        for key in record["asks"]:
            if (reserved := self._reserved.pop(key, None)) is not None and purchase.budget:
                purchase.budget.settle(reserved, self.lane.charge(calls[key]) if key in calls else 0)
        purchase.on_progress(purchase.tally)
