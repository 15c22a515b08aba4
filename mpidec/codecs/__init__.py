"""Compressors. Each one turns a vector into real bytes and back; docs/formats.md has the layouts."""

from mpidec.codecs.base import Codec, Identity
from mpidec.codecs.quantizers import QSGD, Round, Sign, Ternary, Uniform
from mpidec.codecs.sparsifiers import RandK, TopK
from mpidec.support.spec import Catalogue

CODECS: Catalogue[Codec] = Catalogue(
    "compressor",
    {
        "none": Identity,
        "ternary": Ternary,
        "qsgd": QSGD,
        "rand-k": RandK,
        "top-k": TopK,
        "sign": Sign,
        "round": Round,
        "uniform": Uniform,
    },
)

__all__ = ["CODECS", "QSGD", "Codec", "Identity", "RandK", "Round", "Sign", "Ternary", "TopK", "Uniform"]
