"""The parameters and checks that the built-in methods share."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import ClassVar, Self, cast

from mpidec.algorithms.protocol import GraphKind
from mpidec.algorithms.schedules import SCHEDULES
from mpidec.codecs import CODECS, Identity
from mpidec.codecs.base import Codec, Unbiased, require_codec
from mpidec.support.eigen import significant
from mpidec.support.errors import InputError, require_number

#: A parameter that ``configure`` fills in. It is None until then, and a number in every step.
AUTO = cast(float, None)


@dataclass(frozen=True)
class Method:
    """A stepsize and its schedule."""

    stepsize: float = AUTO
    _: KW_ONLY
    schedule: Callable[[int], float] | None = None

    proximal: ClassVar[bool] = True
    exact: ClassVar[bool] = True
    graphs: ClassVar[GraphKind] = "fixed"

    def __post_init__(self) -> None:
        self._number("stepsize")
        if self.schedule is not None:
            vars(self)["schedule"] = SCHEDULES.coerce(self.schedule)
            if not callable(self.schedule):
                raise InputError(f"schedule must be a name or a function of the round, not {self.schedule!r}")

    def _number(self, name: str, high: float = math.inf, *, above: bool = True) -> None:
        """Check a parameter, and make it a Python float so that kernels compile for one type."""
        value = vars(self)[name]
        require_number(name, value, 0, high, above=above)
        vars(self)[name] = None if value is None else float(value)

    def _defaults(self, **rules: Callable[[], float]) -> Self:
        """A copy in which each parameter that is still None has its rule's value."""
        values = {name: significant(rule(), 12) for name, rule in rules.items() if vars(self)[name] is None}
        return replace(self, **values)  # type: ignore[arg-type]  # the names are not known statically

    def stepsize_in(self, k: int) -> float:
        """The stepsize of round ``k``."""
        return self.stepsize if self.schedule is None else self.stepsize * float(self.schedule(k))


@dataclass(frozen=True)
class Compressing(Method):
    """A method with a codec Q, which may be given by name."""

    _: KW_ONLY
    compressor: Codec | str = Identity()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_codec(self.codec)
        vars(self)["compressor"] = self.codec

    @cached_property
    def codec(self) -> Codec:
        return CODECS.coerce(self.compressor or "none")

    def _require_unbiased(self, instead: str) -> None:
        if not isinstance(self.codec, Unbiased):
            raise InputError(
                f"{type(self).__name__} needs an unbiased compressor (ternary, qsgd or rand-k), and can "
                f"diverge with {CODECS.name_of(self.codec)}: use {instead}"
            )
