"""The built-in classifiers, for images of any (channels, height, width)."""

import math
from itertools import pairwise

import torch
from torch import nn


def mlp(shape: tuple[int, ...], classes: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), *_dense(math.prod(shape), 200, 200, classes))


def lenet(shape: tuple[int, ...], classes: int) -> nn.Module:
    channels, height, width = shape
    return nn.Sequential(
        *(nn.Conv2d(channels, 6, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
        *_dense(16 * ((height // 2 - 4) // 2) * ((width // 2 - 4) // 2), 120, 84, classes),
    )


def _dense(*widths: int) -> list[nn.Linear | nn.ReLU]:
    pairs = pairwise(widths)
    return [layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())][:-1]


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.shortcut = _convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        self.body = nn.Sequential(
            _convolution(inputs, outputs, 3, stride), nn.ReLU(), _convolution(outputs, outputs, 3)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.shortcut(x) + self.body(x))


def resnet18(shape: tuple[int, ...] = (3, 32, 32), classes: int = 10) -> nn.Module:
    """11,173,962 parameters for CIFAR-10."""
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    return nn.Sequential(
        *(_convolution(shape[0], 64, 3), nn.ReLU()),
        *(_Residual(*pair) for pair in pairwise(widths)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes)),
    )
