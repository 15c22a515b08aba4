"""When to record, and whether a run has converged or diverged.

All of it follows from the readings and not from the clock, so a run stops in the same round on any
placement, and after any interruption.
"""

import math
from dataclasses import dataclass

from mpidec.record.meter import Reading

#: Gradients this many times their first size mean divergence at once; the second bound applies at the end.
_BLOWN_UP, _GROWN = 1e6, 1e3


def usual_gap(k: int) -> int:
    """The rounds from a record at ``k`` to the next. Gaps grow, so K rounds have O(log K) records."""
    return {0: 1, 1: 1, 2: 3, 5: 5}.get(k, max(10, k // 80 * 10))


@dataclass
class Judge:
    """The scales that make measures relative, and the schedule of records. Checkpoints store it whole."""

    first_objective: float
    first_distance: float
    gradient_scale: float
    size_scale: float = 0.0
    next_record: int = 0
    last_record: int = 0
    last_residual: float = 0.0

    @classmethod
    def at_start(cls, reading: Reading, stepsize: float | None) -> "Judge":
        """Gradients vanish at a warm start, so their scale is at least a small share of L |x0|."""
        floor = 1e-3 * reading.size / stepsize if stepsize else 0.0
        return cls(reading.objective, reading.distance or 1.0, max(reading.gradient, floor))

    def relative(self, reading: Reading) -> tuple[float, float]:
        """Stationarity and disagreement."""
        size = max(self.size_scale, reading.size)
        return reading.stationarity / (self.gradient_scale or 1.0), reading.disagreement / (size or 1.0)

    def divergence(self, reading: Reading, last: bool) -> str | None:
        """Why the run has diverged, if it has."""
        if not math.isfinite(reading.gradient + reading.size):
            return "the iterates overflowed"
        growth = reading.gradient / self.gradient_scale if self.gradient_scale else 1.0
        if growth > (_GROWN if last else _BLOWN_UP):
            return f"the gradients grew {growth:.1e} times"
        start = self.first_objective
        if last and 9 * abs(start) < reading.objective - start < math.inf and growth > (0.1 if start else 10):
            return f"the objective rose from {start:.4g} to {reading.objective:.4g}"
        return None

    def schedule(self, k: int, reading: Reading, residual: float, tol: float, every: int | None) -> None:
        """Note a scheduled record, and set the next.

        A gap is cut short where the current rate would reach the tolerance, so few rounds are spent past it.
        """
        gap = every - k % every if every else usual_gap(k)
        if not every and 0 < tol < residual < self.last_residual < math.inf:
            needed = (k - self.last_record) * math.log(residual / tol) / math.log(self.last_residual / residual)
            gap = min(gap, max(math.ceil(1.05 * needed), gap // 8))
        self.size_scale = max(self.size_scale, reading.size)
        self.next_record, self.last_record, self.last_residual = k + gap, k, residual
