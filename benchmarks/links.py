"""Rounds on hosts in network namespaces, whose links the kernel shapes with tbf."""

import numpy as np

from benchmarks.common import best_of, noise_run, on_ranks, report, shaped_hosts
from mpidec.codecs import Ternary


def round_costs(algorithm, d, rounds, bandwidth=None):
    result, seconds = noise_run(algorithm, d, np.float32, rounds, bandwidth=bandwidth)
    links, sizes = result.traffic["links"], result.traffic["payload_bytes"] / rounds
    gradient = result.ranks["gradient_seconds"].max() / rounds
    return {
        "seconds": seconds,
        "gradient": gradient,
        "bytes": sizes.sum(),
        "busiest": np.bincount(links[:, 0], sizes).max(),
    }


def codec_seconds(d):
    codec, x = Ternary(), np.random.default_rng(0).standard_normal(d, np.float32)
    buf, out = np.empty(codec.max_bytes(d, x.dtype), np.uint8), np.empty_like(x)
    return best_of(7, lambda: codec.decode(buf[: codec.encode(x, buf, 0)], out))[0]


def large_round():
    with shaped_hosts(2) as hosts:
        hosts("shape", "1gbit")
        found = on_ranks(2, round_costs, "dore", 10**7, 50, hosts=hosts)
    ours, wire, codec = (found["seconds"] - found["gradient"], 8 * found["bytes"] / 1e9, 2 * codec_seconds(10**7))
    detail = f"{1e3 * ours:.1f} ms; both messages take {1e3 * wire:.1f} on the wire and {1e3 * codec:.1f} in the codec"
    report("DORE round, d = 1e7, 1 Gbit/s, of wire or codec time", ours / max(wire, codec), detail, most=1.2)


def sharding():
    found = {}
    for master, n in (("dedicated", 9), ("sharded", 8)):
        with shaped_hosts(n) as hosts:
            hosts("shape", "50mbit")
            found[master] = on_ranks(n, round_costs, f"dore:master={master}", 10**6, 40, hosts=hosts)
    for name, unit, scale, target in (("seconds", "ms", 1e3, 3), ("busiest", "kB", 1e-3, 4)):
        dedicated, sharded = (scale * found[master][name] for master in ("dedicated", "sharded"))
        label = "round" if name == "seconds" else "busiest rank's bytes"
        report(
            f"sharded DORE's {label}, 8 workers, 50 Mbit/s",
            dedicated / sharded,
            f"{sharded:.0f} {unit} against {dedicated:.0f}",
            least=target,
        )


def pacing():
    """In the last two cases uploads fill the switch's queue, which delays TCP's acknowledgements of replies."""
    for n, algorithm, d, rate in (
        (2, "nids", 10**6, "200mbit"),
        (3, "nids", 10**6, "200mbit"),
        (2, "nids", 10**7, "1gbit"),
        (2, "dore", 10**7, "50mbit"),
        (3, "dsgd", 10**6, "200mbit"),
        (3, "dore", 10**7, "50mbit"),
    ):
        with shaped_hosts(n) as hosts:
            hosts("shape", rate)
            shaped = on_ranks(n, round_costs, algorithm, d, 10, hosts=hosts)["seconds"]
        paced = on_ranks(n, round_costs, algorithm, d, 10, rate)["seconds"]
        label, detail = (
            f"--bandwidth {rate} off tbf, {algorithm} on {n} ranks",
            f"{1e3 * paced:.0f} ms against {1e3 * shaped:.0f}",
        )
        report(label, max(paced / shaped, shaped / paced), detail, most=1.1)


def main():
    large_round()
    sharding()
    pacing()
