"""Shows a purchase on stderr: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from typing import TYPE_CHECKING

from mhb_dagster.cli.output import dollars, note
from mhb_dagster.records import Json
from mhb_dagster.steps.project import Watcher

if TYPE_CHECKING:
    from rich.progress import Progress

    from mhb_dagster.endpoints.lane import Tally

LOG_SECONDS = 30


class Terminal(Watcher):
    def __init__(self) -> None:
        self.bought: list[Json] = []
        self._said: set[str] = set()
        self._bar: Progress | None = None
        self._shown = time.monotonic()
        self._is_terminal = sys.stderr.isatty()

    def say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            note(message)

    def progress(self, step: str, wanted: int, tally: "Tally") -> None:
        if tally.stopped:
            self.say("Stopping. The calls in flight are awaited and stored; Ctrl-C abandons them.")
        if not tally.counts:
            self._shown = time.monotonic()
        if self._is_terminal and self._bar is None:
            self._open_bar(step, wanted)
        if time.monotonic() - self._shown < (0.1 if self._bar else LOG_SECONDS):
            return
        self._shown = time.monotonic()
        done = tally.counts["calls"] - tally.counts["failed_calls"]
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done, total=max(wanted, done), cost=_cost(tally))
        else:
            note(f"{step}: {done:,} of {max(wanted, done):,}, {_cost(tally)}")

    def _open_bar(self, step: str, wanted: int) -> None:
        from rich import progress
        from rich.console import Console

        columns = "{task.description}", progress.BarColumn(), progress.MofNCompleteColumn(), "{task.fields[cost]}"
        self._bar = progress.Progress(
            *columns, progress.TimeRemainingColumn(), console=Console(stderr=True), transient=True, refresh_per_second=4
        )
        self._bar.add_task(step, total=wanted, cost="")
        self._bar.start()

    def finished(self, step: str, tally: "Tally") -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
        counts = tally.counts
        self.bought.append({"step": step, "calls": 0, **counts, "usd": tally.usd, "problems": tally.problems})
        summary = "nothing to buy" if not tally.problems else "no calls"
        if counts["calls"]:
            failed = f" ({counts['failed_calls']:,} failed)" if counts["failed_calls"] else ""
            cached = counts["cached_tokens"] / max(counts["input_tokens"], 1)
            tokens = f"{counts['input_tokens']:,} tokens in ({cached:.0%} cached), {counts['output_tokens']:,} out"
            summary = f"{counts['calls']:,} calls{failed}, {tokens}, {_cost(tally)}"
        note("\n  ".join([f"{step}: {summary}", *tally.problems]))


def _cost(tally: "Tally") -> str:
    unknown = tally.counts["calls_of_unknown_cost"]
    if unknown and not tally.usd:
        return "cost unknown"
    return dollars(tally.usd) + (f" and {unknown:,} calls of unknown cost" if unknown else "")
