"""What the uncompressed methods on a graph share: their conditions on W."""

from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from typing import ClassVar

from mpidec.agents import Functions, Network
from mpidec.algorithms.base import Method
from mpidec.support.errors import InputError, require_number


@dataclass(frozen=True)
class Decentralized(Method):
    """A method on a graph. ``lambda_min`` scales a symmetric W so that this is its smallest eigenvalue."""

    _: KW_ONLY
    lambda_min: float | None = None

    #: A symmetric W's eigenvalues must lie above this.
    lowest_eigenvalue: ClassVar[float] = -1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("lambda_min", self.lambda_min, -1e3, 1 - 1e-9)

    @staticmethod
    def stepsize_bound(lambda_min: float) -> float:
        """The stepsize, times L, below which the method is stable."""
        return 2.0

    def _lambda_min(self, net: Network) -> float:
        return net.mixing.lambda_min if self.lambda_min is None or net.agents == 1 else self.lambda_min

    def _share_of_bound(self, share: float, f: Functions, net: Network) -> float:
        bound = self.stepsize_bound(self._lambda_min(net))
        if bound <= 0:
            self.check(f, net)
        return share * bound / f.constants.L

    def check(self, f: Functions, net: Network) -> None:
        if net.graphs.symmetric and (lowest := self._lambda_min(net)) <= self.lowest_eigenvalue + 1e-9:
            raise InputError(
                f"{type(self).__name__} needs W's eigenvalues above "
                f"{Fraction(self.lowest_eigenvalue).limit_denominator(3)}, but the smallest is {lowest:.6g}: "
                "use metropolis weights, or rescale W with the algorithm's lambda_min, such as lambda_min=-0.5"
            )
