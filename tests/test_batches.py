import random

import pytest

from mhb_dagster.endpoints import batches
from mhb_dagster.endpoints.batches import Batches
from tests.standin import chat, failure


@pytest.fixture
def wanted(user, monkeypatch):
    real = batches.pause
    monkeypatch.setattr(batches, "pause", lambda until, _: real(until, 0.01))
    user.grader |= {"tier": "batch", "dialect": "openai"}
    return 4 * sum(len(task["rubric_items"]) for task in user.tasks)


def settled(user):
    return sum(line["settled"] for line in user.ledger("verdicts"))


def test_only_failed_and_absent_lines_are_sent_again(user, provider, wanted):
    rng = random.Random(0)
    provider.script = lambda r: (
        rng.choice([failure(500), chat("Hmm.")])
        if r.is_judge and len(provider.batches) == 1 and rng.random() < 0.2
        else None
    )

    def expire_the_first(lines):
        if len(provider.batches) == 1:
            del lines[:5]
            return {"status": "expired"}
        return None

    provider.batch_script = expire_the_first
    user.buy()
    assert settled(user) == wanted and len(provider.batches) == 2 and not provider.files
    assert user.tallies[1].usd == pytest.approx(provider.usd["judge"])


def test_a_batch_is_split_to_its_limits(user, provider, wanted, monkeypatch):
    monkeypatch.setattr(batches, "MOST_LINES", 20)
    assert user.buy()[1] == wanted and len(provider.batches) == -(-wanted // 20)


def test_a_small_queue_is_found_by_halving(user, provider, wanted):
    full = {"status": "failed", "errors": {"data": [{"code": "token_limit_exceeded", "message": "Full."}]}}
    provider.batch_script = lambda lines: full if len(lines) > 20 else None
    assert user.buy()[1] == settled(user) == wanted


@pytest.mark.parametrize("dies_at", ["after making it", "after storing it"])
def test_a_restart_picks_the_batch_up_even_on_another_tier(user, provider, wanted, monkeypatch, dies_at):
    method = "_submit" if dies_at == "after making it" else "_store"
    real = getattr(Batches, method)

    async def die(self, *arguments):
        await real(self, *arguments)
        for name, record in self.store.read_all(self.folder).items():
            self.store.write(name, record | {"batch": None})
        raise RuntimeError

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(Batches, method, die)
        user.buy()
    provider.batches["someone else's"] = {"id": "someone else's", "input_file_id": "other"}
    user.grader["tier"] = "default"
    user.buy()
    assert provider.counts["judge"] == len(user.ledger("verdicts")) == wanted


def test_a_cap_holds_for_batches(user, provider, wanted):
    user.config["max_usd"], user.model["price"] = 0.3, {"input": 0, "output": 0}
    user.buy()
    assert 0.28 <= provider.usd["judge"] <= 0.306 and settled(user) < wanted
