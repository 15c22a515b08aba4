"""A classifier on an agent's images, as an f_i for ``solve``."""

import zlib
from collections.abc import Callable

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from mpidec.kernels import combine
from mpidec.support.errors import InputError
from mpidec.torch import flat

#: Records take the training loss and gradient on this many of an agent's rows, not on all.
_PROBE_ROWS = 256
_EVALUATION_ROWS = 256


def assign(model: torch.nn.Module, x: np.ndarray) -> None:
    """Put a result's ``x`` into the model's trainable parameters."""
    parameters = flat.trainable(model)
    if len(x) != (d := sum(parameter.numel() for parameter in parameters)):
        raise InputError(f"the model has {d:,} trainable parameters, but x has {len(x):,}")
    flat.copy_unless_same(parameters, flat.views(np.array(x), parameters))


class Replica:
    """A rank's one copy of the model, which its agents take turns with. ``x`` and ``g`` are its flat vectors."""

    def __init__(
        self, build: Callable[[], object], shape: tuple[int, ...], classes: int, dtype: str, seed: int
    ) -> None:
        self.dtype = {"float32": torch.float32, "float64": torch.float64}[dtype]
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            model = build()
        if not isinstance(model, torch.nn.Module):
            raise InputError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
        self.model = model.to(self.dtype).eval()
        try:
            outputs = tuple(self.model(torch.zeros(2, *shape, dtype=self.dtype)).shape)
        except RuntimeError as error:
            raise InputError(f"the model cannot take images of shape {shape}: {error}") from None
        if len(outputs) != 2 or outputs[1] < classes:
            raise InputError(f"the model must give a score for each of {classes} classes, but gives {outputs[1:]}")
        parameters = flat.trainable(self.model)
        self.x, self.g = np.zeros((2, sum(parameter.numel() for parameter in parameters)), dtype)
        flat.move_into(self.x, parameters)
        for parameter, view in zip(parameters, flat.views(self.g, parameters), strict=True):
            parameter.grad = view

    def inputs(self, pixels: np.ndarray) -> torch.Tensor:
        """Bytes scaled to [-2, 2], which needs no statistics of the data."""
        return torch.from_numpy(pixels).to(self.dtype).mul_(4 / 255).sub_(2)


class Classifier:
    """The weighted cross-entropy of some images, plus (l2/2) |x|^2.

    It keeps no state, so a run resumes and moves between ranks exactly. Dropout is seeded by the round's
    key, and BatchNorm's statistics are estimated afresh before each test.
    """

    def __init__(
        self, replica: Replica, pixels: np.ndarray, labels: np.ndarray, weight: float, batch: int, l2: float
    ) -> None:
        self._replica, self._pixels, self._labels = replica, pixels, torch.from_numpy(labels.astype(np.int64))
        self._scale, self._batch, self._l2 = weight * len(labels), min(batch, len(labels)), float(l2)
        self._probe = self._draw(0, min(_PROBE_ROWS, len(labels)))
        self.digest = f"{zlib.crc32(pixels.data):08x}{zlib.crc32(labels.data):08x}"

    def _draw(self, key: int, count: int) -> np.ndarray:
        return np.random.default_rng(key).choice(len(self._labels), count, replace=False)

    def _loss(self, x: np.ndarray, rows: np.ndarray, key: int) -> torch.Tensor:
        replica = self._replica
        replica.x[:] = x
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(key)
            return self._scale * cross_entropy(
                replica.model.train()(replica.inputs(self._pixels[rows])), self._labels[rows]
            )

    def _gradient(self, x: np.ndarray, out: np.ndarray, rows: np.ndarray, key: int) -> None:
        self._replica.g.fill(0)
        self._loss(x, rows, key).backward()
        combine(out[np.newaxis], (1.0, self._replica.g[np.newaxis]), (self._l2, x[np.newaxis]))

    def sample(self, x: np.ndarray, out: np.ndarray, key: int) -> None:
        self._gradient(x, out, self._draw(key, self._batch), key)

    def grad(self, x: np.ndarray, out: np.ndarray) -> None:
        self._gradient(x, out, self._probe, 0)

    @torch.no_grad()
    def value(self, x: np.ndarray) -> float:
        return float(self._loss(x, self._probe, 0)) + (self._l2 and self._l2 / 2 * float(np.square(x).sum(dtype=float)))

    @torch.no_grad()
    def score(self, x: np.ndarray, pixels: np.ndarray, labels: np.ndarray) -> tuple[float, int]:
        """The summed loss and the number of right answers on held-out images."""
        replica, loss, correct = self._replica, 0.0, 0
        replica.x[:] = x
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            torch.optim.swa_utils.update_bn([replica.inputs(self._pixels[self._probe])], replica.model)
        for start in range(0, len(labels), _EVALUATION_ROWS):
            rows = slice(start, start + _EVALUATION_ROWS)
            scores, truth = (replica.model.eval()(replica.inputs(pixels[rows])), torch.from_numpy(labels[rows]).long())
            loss += float(cross_entropy(scores, truth, reduction="sum"))
            correct += int((scores.argmax(dim=1) == truth).sum())
        return loss, correct
