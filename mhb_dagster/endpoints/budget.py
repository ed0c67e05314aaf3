"""The cap on spending. Runs that share a cap draw on one pool in the store, a slice at a time."""

from mhb_dagster.store.base import Store

SLICES = 200
# A last call may pass the cap by this share, and none starts once less than half of it is left.
GRACE = 0.02


class Budget:
    def __init__(self, store: Store, name: str, cap: float) -> None:
        self.store, self.name, self.cap = store, name, cap
        self.free = self.reserved = 0.0
        self._pool = cap

    def _draw(self, amount: float, overdraft: float = 0.0) -> None:
        """Moves money from the pool to this run, or back if the amount is negative."""
        file = f"budgets/{self.name}.json"
        with self.store.lock(f"budget-{self.name}"):
            drawn = (self.store.read(file) or {"drawn": 0.0})["drawn"]
            amount = min(amount, max(self.cap + overdraft - drawn, -self.free, 0))
            self.store.write(file, {"drawn": drawn + amount})
        self.free, self._pool = self.free + amount, self.cap - drawn - amount

    def reserve(self, most: float, likely: float, share: float = 0.5) -> float | None:
        """Sets money aside for one call, or returns None.

        Calls in flight never hold more than `share` of what is left, which narrows the concurrency near the cap.
        """
        if self.reserved > 0:
            if self.reserved + most > (self.reserved + self.free + self._pool) * share:
                return None
            if self.free < most:
                self._draw(most - self.free + self.cap / SLICES)
            if self.free < most:
                return None
        else:
            if self.free < most:
                self._draw(most - self.free, overdraft=self.cap * GRACE)
            if likely > 0 and (self.free < likely or self.free + self._pool <= self.cap * GRACE / 2):
                return None
            most = min(most, max(self.free, 0))
        self.free, self.reserved = self.free - most, self.reserved + most
        return most

    def settle(self, reserved: float, usd: float) -> None:
        self.free, self.reserved = self.free + reserved - usd, self.reserved - reserved
        if self.reserved < 1e-12:
            self.reserved = 0.0
        if self.free > 10 * self.cap / SLICES:
            self._draw(self.cap / SLICES - self.free)

    def close(self) -> None:
        self._draw(-self.free)
