"""Your own PyTorch loop: ResNet18 for a few steps with SGD and with DORE, and their losses side by side.

mpirun -n 2 python examples/train.py /usr/share/datasets/fashion-mnist [STEPS]
"""

import sys

import numpy as np
import torch

import mpidec as md
from mpidec.analysis import figures
from mpidec.data.images import ImageSet
from mpidec.torch import DistributedOptimizer
from mpidec.torch.models import resnet18

images, steps = ImageSet(sys.argv[1], training=True), int(sys.argv[2]) if len(sys.argv) > 2 else 120


def train(algorithm, out):
    torch.manual_seed(0)
    model = resnet18(images.shape, 10)
    with DistributedOptimizer(
        model, torch.optim.SGD, algorithm, lr=0.01, momentum=0.9, out=out, force=True
    ) as optimizer:
        rows = np.arange(optimizer.rank, images.rows, optimizer.size)[: 16 * steps]
        inputs, labels = (torch.from_numpy(images.take(rows)) / 64 - 2, torch.from_numpy(images.labels[rows]).long())
        for x, y in zip(inputs.split(16), labels.split(16), strict=True):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.log(loss)
            optimizer.step()


train(md.DSGD(master="sharded"), "resnet-sgd.h5")
train(md.DORE(master="sharded"), "resnet-dore.h5")

if md.rank() == 0:
    results = [md.load("resnet-sgd.h5"), md.load("resnet-dore.h5")]
    figures.save(figures.draw_convergence(results, "objective", ["rounds", "bytes"], ["SGD", "DORE"]), "resnet18.png")
    print("wrote resnet18.png; last losses", [round(result.objective, 3) for result in results])
