"""Runs a purchase from start to end: the event loop, its connections, and Ctrl-C."""

import asyncio
import gc
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mhb_dagster.endpoints.batches import Batches
from mhb_dagster.endpoints.lane import Tally
from mhb_dagster.endpoints.loop import Job, Purchase

INTERRUPTED = "Interrupted."


def run(open_purchase: Callable[[], Purchase], jobs: Sequence[Job]) -> Tally:
    if sys.platform == "win32":
        new_loop = asyncio.new_event_loop
    else:
        from uvloop import new_event_loop as new_loop
    # The collector would otherwise walk every task and stored answer many times a second.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 20, 100)
    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(_run(open_purchase(), jobs))
    except ExceptionGroup as group:
        fault: Exception = group
        while isinstance(fault, ExceptionGroup):
            fault = fault.exceptions[0]
        raise fault from None
    finally:
        gc.set_threshold(*thresholds)


async def _run(purchase: Purchase, jobs: Sequence[Job]) -> Tally:
    lanes, done = purchase.lanes, asyncio.Event()
    beats = [asyncio.create_task(lane.keep_in_step(done)) for lane in lanes.values()]
    batches = [Batches(purchase, lane, version) for version, lane in lanes.items()]
    try:
        with _stopping_on_signals(purchase):
            while not purchase.stopped.is_set():
                # Open batches come first, whatever the tier is now: they have been paid for.
                progressed = [await batch.round(jobs) for batch in batches]
                before = purchase.tally.counts["calls"]
                await purchase.run(jobs)
                is_batching = any(lane.endpoint.tier == "batch" for lane in lanes.values())
                if not is_batching or not (any(progressed) or purchase.tally.counts["calls"] > before):
                    break
    finally:
        done.set()
        await asyncio.gather(*beats, return_exceptions=True)
        for lane in lanes.values():
            await lane.client.sdk.close()
            lane.writer.close()
    return purchase.tally


@contextmanager
def _stopping_on_signals(purchase: Purchase) -> Iterator[None]:
    """The first signal lets the calls in flight end. The second abandons them."""
    loop, work, signals = asyncio.get_running_loop(), asyncio.current_task(), []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        if len(signals) > 1 and work:
            loop.call_soon_threadsafe(work.cancel)
        else:
            loop.call_soon_threadsafe(purchase.stop, INTERRUPTED)
            loop.call_soon_threadsafe(purchase.on_progress, purchase.tally)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    except asyncio.CancelledError:
        if not signals:
            raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if signals:
            purchase.tally.stopped = INTERRUPTED
