"""Which files of a folder are taken as its image set."""

import struct
from pathlib import Path

import pytest

import mpidec as md
from mpidec.data.images import ImageSet


def write(pattern, label, parts=("train", "t10k"), kinds=("images", "labels")):
    """One image with this label for each part, at ``pattern`` with each file's usual name filled in."""
    for part in parts:
        for kind in kinds:
            axes = 3 if kind == "images" else 1
            path = Path("set", pattern.format(f"{part}-{kind}-idx{axes}-ubyte"))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(struct.pack(f">{1 + axes}IB", 0x800 + axes, *[1] * axes, label))


def labels():
    return [int(ImageSet("set", training).labels[0]) for training in (True, False)]


@pytest.mark.parametrize("other", ["fashion/{}", "zalando/{}", "fashion/fashion-{}", "._{}"])
def test_the_top_of_the_folder_wins(other):
    write("{}", 1)
    write(other, 2)
    Path("set/cifar").mkdir()
    Path("set/cifar/data_batch_1.bin").write_bytes(bytes(3073))
    assert labels() == [1, 1]


@pytest.mark.parametrize("pattern", ["raw/{}", "{0}/{0}", "emnist-digits-{}"])
def test_one_set_is_found(pattern):
    write(pattern, 3)
    assert labels() == [3, 3]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (("mnist/{}", 1), ("fashion/{}", 2), "2 image sets.*fashion/.*mnist/"),
        (("a/{}", 1, ["train"]), ("b/{}", 2, ["t10k"]), "2 image sets.*--test-data"),
        (("{}", 1, ["train"]), ("fashion/{}", 2), "t10k-images.*in one folder"),
        (("{}", 1, ["train"]), ("fashion-{}", 2, ["t10k"]), "2 image sets"),
        (("{}", 1, ["train", "t10k"], ["images"]), ("fashion/{}", 2), "in one folder"),
    ],
)
def test_sets_are_never_guessed_or_mixed(first, second, message):
    write(*first)
    write(*second)
    with pytest.raises(md.InputError, match=message):
        labels()
