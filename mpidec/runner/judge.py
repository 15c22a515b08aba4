"""When to record, and whether a run has converged, stalled or diverged.

All of it follows from the readings and not from the clock, so a run stops in the same round on any
placement, and after any interruption.
"""

import math
from dataclasses import dataclass, field

from mpidec.record.meter import Reading
from mpidec.runner.nearness import Distance

#: How many times the gradients must have grown since the start, and in the last half of the rounds, to mean
#: divergence: at once, and at the round limit.
_BLOWN_UP, _GROWN = (1e6, 100), (1e3, 10)
#: Rounding error is told from slow progress over no fewer rounds than this.
_SHORTEST_WATCH = 50


def usual_gap(k: int) -> int:
    """The rounds from a record at ``k`` to the next. Gaps grow, so K rounds have O(log K) records."""
    return {0: 1, 1: 1, 2: 3, 5: 5}.get(k, max(10, k // 80 * 10))


def _position(reading: Reading) -> list[float]:
    """Where the agents' mean is, and how far they are from it."""
    return [*reading.sketch.tolist(), reading.disagreement]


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
    first_size: float = 0.0
    #: Some rounds, each with the largest gradient and size of x up to it.
    peaks: list[tuple[int, float, float]] = field(default_factory=list)
    #: After x was found to be far in round ``doubted_at``, the residual at which to look again.
    doubted_at: int = 0
    goal: float = math.inf
    #: The round, residual and position with which to compare at twice that round; and the distance then.
    mark: tuple[int, float, list[float]] = (0, math.inf, [])
    marked_distance: float | None = None
    #: How fast the residual's logarithm fell, for each round, from the mark before.
    rate: float = 0.0

    @classmethod
    def at_start(cls, reading: Reading, stepsize: float | None) -> "Judge":
        """Gradients vanish at a warm start, so their scale is at least a small share of L |x0|."""
        floor = 1e-3 * reading.size / stepsize if stepsize else 0.0
        return cls(reading.objective, reading.distance or 1.0, max(reading.gradient, floor), first_size=reading.size)

    def relative(self, reading: Reading) -> tuple[float, float]:
        """Stationarity and disagreement."""
        size = max(self.size_scale, reading.size)
        return reading.stationarity / (self.gradient_scale or 1.0), reading.disagreement / (size or 1.0)

    def residual(self, reading: Reading) -> float:
        """The larger of the two. A start on a plateau has gradients too small to set the scale."""
        scale = max(self.gradient_scale, 1e-3 * self._peaks_by(math.inf)[0])
        return max(reading.stationarity / (scale or 1.0), self.relative(reading)[1])

    def _peaks_by(self, k: float) -> tuple[float, float]:
        return max(((gradient, size) for at, gradient, size in self.peaks if at <= k), default=(0.0, 0.0))

    def divergence(self, k: int, reading: Reading, last: bool) -> str | None:
        """Why the run has diverged, if it has.

        Gradients also grow on the way down from a saddle, and up to a noise floor. So they must still be
        growing, with the objective no lower than at the start. Agents can also fly apart around a sound mean.
        """
        if not math.isfinite(reading.gradient + reading.size):
            return "the iterates overflowed"
        overall, lately = _GROWN if last else _BLOWN_UP
        gradient_then, size_then = self._peaks_by(k / 2)
        has_a_past = k > 1 and (last or any(0 < at <= k / 2 for at, _, _ in self.peaks))
        early_size = next((size for _, _, size in self.peaks if size), math.inf)

        centre = math.hypot(*reading.sketch.tolist())
        if has_a_past and reading.disagreement > max(overall * early_size, lately * size_then, 10 * centre):
            return f"the agents' disagreement grew {reading.disagreement / early_size:.1e} times"

        growth = reading.gradient / self.gradient_scale if self.gradient_scale else 1.0
        is_growing = has_a_past and growth > overall and reading.gradient > lately * gradient_then
        if reading.objective < self.first_objective:
            if is_growing and reading.size > overall**2 * max(early_size, 1):
                return f"x grew to {reading.size:.1e} as the objective fell, as if it had no minimum,"
            return None
        if is_growing:
            return f"the gradients grew {growth:.1e} times"
        if last and growth <= overall and self._was_thrown_out(reading, growth):
            return f"the objective rose from {self.first_objective:.4g} to {reading.objective:.4g}"
        return None

    def _was_thrown_out(self, reading: Reading, growth: float) -> bool:
        """A loss with bounded gradients diverges by ending far out, ten times as high, and still on a slope."""
        start = self.first_objective
        is_far_out, is_on_a_slope = reading.size > 2 * self.first_size, growth > (0.1 if start else 10)
        return is_far_out and is_on_a_slope and 9 * abs(start) < reading.objective - start < math.inf

    def may_be_near(self, k: int, residual: float, tol: float) -> bool:
        """Whether the distance is worth measuring: the residual is small, and much has changed since a doubt."""
        return residual < tol and (residual < self.goal or k >= 2 * self.doubted_at)

    def is_at_rest(self, k: int, reading: Reading, residual: float, rounding: float) -> bool:
        """Whether, over the last half of the rounds, x has moved by less than ``rounding`` in each."""
        then, residual_then, position_then = self.mark
        if k < 2 * then or not position_then or residual < residual_then / 2:
            return False
        return math.dist(_position(reading), position_then) <= rounding * (k - then)

    def has_stalled(self, distance: Distance) -> bool:
        """For a run at rest: whether it was so half the rounds ago too, and no further from the solution."""
        return self.marked_distance is not None and distance.estimate >= 0.9 * self.marked_distance

    def note(self, k: int, reading: Reading, residual: float, distance: Distance | None, at_rest: bool) -> None:
        """Remember a scheduled record, and the distance if that was measured."""
        self.size_scale = max(self.size_scale, reading.size)
        peak = max(self._peaks_by(k)[0], reading.gradient)
        if len(self.peaks) > 1 and k < 1.2 * self.peaks[-2][0]:
            self.peaks.pop()
        self.peaks.append((k, peak, self.size_scale))
        if distance and not distance.near:
            self.doubted_at, self.goal = k, 0.7 * residual * distance.allowed / distance.estimate
        if k >= max(2 * self.mark[0], _SHORTEST_WATCH):
            then, residual_then, _ = self.mark
            if 0 < residual < math.inf and 0 < residual_then < math.inf:
                self.rate = math.log(residual_then / residual) / (k - then)
            self.mark = k, residual, _position(reading)
            self.marked_distance = distance.estimate if distance and at_rest else None

    def rounds_needed(self, tol: float) -> float:
        """The round in which the run would end, at the rate up to the last mark."""
        k, residual, _ = self.mark
        goal = min(tol, self.goal)
        if residual <= goal:
            return k
        return k + math.log(residual / goal) / self.rate if self.rate > 0 and goal > 0 else math.inf

    def schedule(self, k: int, residual: float, tol: float, every: int | None) -> None:
        """Set the next record.

        A gap is cut short where the current rate would reach the tolerance, so few rounds are spent past it.
        """
        gap, goal = every - k % every if every else usual_gap(k), min(tol, self.goal)
        if not every and 0 < goal < residual < self.last_residual < math.inf:
            needed = (k - self.last_record) * math.log(residual / goal) / math.log(self.last_residual / residual)
            gap = min(gap, max(math.ceil(1.05 * needed), gap // 8))
        self.next_record, self.last_record, self.last_residual = k + gap, k, residual
