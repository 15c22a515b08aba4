"""What an algorithm is, and the parameters and checks that the built-in ones share."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Protocol, Self

from mpidec.agents import Functions, Network
from mpidec.agents.state import State
from mpidec.algorithms.schedules import SCHEDULES
from mpidec.codecs import CODECS
from mpidec.codecs.base import is_unbiased, require_codec
from mpidec.support.eigen import significant
from mpidec.support.errors import InputError, require_number


class Algorithm(Protocol):
    """A method. Its state holds the iterate as ``x``, or as ``output`` if that is another variable.

    Optional members: ``configure(f, net)`` returns the method with its defaults filled in;
    ``check(f, net)`` raises ``InputError`` if its conditions fail; ``proximal`` is true if ``step`` calls
    ``f.prox``; and ``exact`` is false if it only reaches a neighbourhood of the solution.
    """

    def init(self, net: Network) -> State:
        """Allocate every array and channel."""

    def step(self, s: State, f: Functions, k: int) -> None:
        """Do round ``k``, counted from 0."""


@dataclass(frozen=True)
class Method:
    """A stepsize and its schedule. A parameter left at None is filled in by ``configure``."""

    stepsize: Any = None
    _: KW_ONLY
    schedule: Callable[[int], float] | None = None

    proximal: ClassVar[bool] = True
    exact: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._number("stepsize")
        object.__setattr__(self, "schedule", SCHEDULES.coerce(self.schedule))
        if not (self.schedule is None or callable(self.schedule)):
            raise InputError(f"schedule must be a name or a function of the round, not {self.schedule!r}")
        if hasattr(self, "compressor"):
            object.__setattr__(self, "compressor", CODECS.coerce(getattr(self, "compressor") or "none"))  # noqa: B009
            require_codec(self.compressor)

    def _number(self, name: str, high: float = float("inf"), *, above: bool = True) -> None:
        """Check a parameter, and make it a Python float so that kernels compile for one type."""
        value = getattr(self, name)
        require_number(name, value, 0, high, above=above)
        object.__setattr__(self, name, None if value is None else float(value))

    def _defaults(self, **rules: Callable[[], float | None]) -> Self:
        """A copy in which each parameter that is still None has its rule's value."""
        values = {name: rule() for name, rule in rules.items() if getattr(self, name) is None}
        return replace(self, **{name: v and significant(v, 12) for name, v in values.items()})  # type: ignore[arg-type]

    def _require_unbiased(self, codec: Any, instead: str) -> None:
        if not is_unbiased(codec):
            raise InputError(
                f"{type(self).__name__} needs an unbiased compressor (ternary, qsgd or rand-k), and can "
                f"diverge with {CODECS.name_of(codec)}: use {instead}"
            )

    def stepsize_in(self, k: int) -> float:
        """The stepsize of round ``k``."""
        return self.stepsize if self.schedule is None else self.stepsize * float(self.schedule(k))
