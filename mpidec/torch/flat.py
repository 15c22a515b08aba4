"""Tensors as views of one NumPy vector, which is what algorithms and codecs work on."""

from collections.abc import Sequence

import numpy as np
import torch


def trainable(model: torch.nn.Module) -> list[torch.nn.Parameter]:
    """The parameters that make up x, in order."""
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def views(vector: np.ndarray, like: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Consecutive stretches of ``vector``, each with the shape and memory layout of its tensor."""
    shaped, start = [], 0
    for tensor in like:
        strides = torch.empty_like(tensor, device="meta").stride()
        part = torch.from_numpy(vector[start : start + tensor.numel()])
        shaped.append(part.as_strided(tensor.shape, strides))
        start += tensor.numel()
    return shaped


def move_into(vector: np.ndarray, parameters: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copy the parameters into ``vector``. Those on the CPU live there from now on."""
    shaped = views(vector, parameters)
    for view, parameter in zip(shaped, parameters, strict=True):
        view.copy_(parameter.data)
        if not is_staged(parameter):
            parameter.data = view
    return shaped


def is_staged(tensor: torch.Tensor) -> bool:
    """Whether a tensor is copied to and from its view, because it lives on another device."""
    return tensor.device.type != "cpu"


def copy_unless_same(targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        if target.data_ptr() != source.data_ptr():
            target.data.copy_(source.data)
