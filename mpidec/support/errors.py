"""The errors that mpidec raises on purpose, and the checks that most parts share."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause; the command exits with 2."""

    #: True once every rank is known to be raising this error, so that one of them reports it.
    shared = False


class WriteError(OSError):
    """The result file could not be written. Any version that was published before is still whole."""

    shared = False


class NonFiniteError(ValueError):
    """A codec was handed NaN or infinity."""

    def __init__(self) -> None:
        super().__init__("cannot encode NaN or infinity")


class CorruptMessageError(ValueError):
    """A buffer is not what the codec writes for a vector of this length."""


def is_shared(error: BaseException) -> bool:
    """Whether every rank is known to be raising this error."""
    return getattr(error, "shared", False)  # the mark is also put on errors of Python's own classes


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name: it suggests the nearest one and lists all."""
    names = list(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Known: {', '.join(names) or 'none'}")


def require_number(name: str, value: object, low: float = 0.0, high: float = math.inf, *, above: bool = False) -> None:
    """Require a finite number in [low, high], or in (low, high] with ``above``. None passes."""
    if value is None:
        return
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (low < number if above else low <= number) and number <= high:
            return
    rule = f"above {low:g}" if above else f"at least {low:g}"
    if high < math.inf:
        rule += f" and at most {high:g}"
    raise InputError(f"{name} must be a finite number {rule}, not {value!r}")


def require_integer(name: str, value: object, low: int = 1, high: int = 2**62) -> None:
    """Require a whole number in [low, high]. None passes."""
    if value is None or (isinstance(value, Integral) and low <= int(value) <= high and value is not True):
        return
    rule = f"from {low} to {high:,}" if high < 2**62 else f"of at least {low}"
    raise InputError(f"{name} must be a whole number {rule}, not {value!r}")
