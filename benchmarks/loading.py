"""Time and memory to split one large file over 4 ranks."""

import io
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import dump_svmlight_file

from benchmarks.common import on_ranks
from mpidec.exchange.placement import Placement
from mpidec.jobs.options import Job
from mpidec.jobs.shards import load_shards
from mpidec.transport.session import connect


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def load(path):
    with connect() as transport:
        before, start = peak_megabytes(), time.perf_counter()
        X = load_shards(transport, Placement(4, 4), Job(data=path), "logistic", "float64").local[transport.rank].X
        held = X.data.nbytes + X.indices.nbytes if hasattr(X, "indices") else X.nbytes
        return [time.perf_counter() - start, max(transport.collect(peak_megabytes())), before, held / 1e6]


def sample(suffix):
    rng, text = np.random.default_rng(0), io.BytesIO()
    X, y = rng.standard_normal((2000, 100)).round(5), rng.integers(0, 2, 2000)
    if suffix == "csv":
        np.savetxt(text, np.column_stack([X, y]), "%g", ",")
    else:
        dump_svmlight_file(X * (rng.random(X.shape) < 0.3), y, text, zero_based=False)
    return text.getvalue()


def main():
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("svm", "csv"):
            for size in (10**8, 10**9):
                path, block = Path(folder) / f"data.{suffix}", sample(suffix)
                with path.open("wb") as file:
                    file.writelines([block] * round(size / len(block)))
                seconds, peak, before, held = on_ranks(4, load, str(path))
                print(
                    f"{size / 1e9:g} GB {suffix}: {seconds:.1f} s;",
                    f"a rank peaks at {peak:.0f} MB, from {before:.0f}, and keeps {held:.0f}",
                    flush=True,
                )
                path.unlink()
