"""Times NumPy, numexpr, PyTorch, torch.compile, jax.jit and ops in one run, on Linux.

python -m benchmarks.peers [SUITE ...] [--match TEXT] [--libraries NAME ...] [--chart FILE]
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy

from benchmarks.libraries import LIBRARIES
from benchmarks.measure import bandwidth, serve
from benchmarks.workloads import HEADLINE, SUITES, Workload

COMPILERS = ("torch.compile", "jax.jit")
ROUNDS = 3


class Result(NamedTuple):
    steady: float
    first: float
    peak: int


Table = dict[str, dict[str, Result]]


def measure(workload: Workload, workers: dict[str, Connection]) -> dict[str, Result]:
    """Every library's results must match the first one's. Steady times are taken in turns."""
    firsts = {}
    for library, worker in workers.items():
        worker.send(workload.name)
        if first := worker.recv():
            firsts[library] = first
            expected = next(iter(firsts.values())).samples
            tolerance = 1e-9 if workload.dtype == "float64" else 1e-4
            for got, wanted in zip(first.samples, expected, strict=True):
                scale = tolerance * numpy.abs(wanted).max()
                numpy.testing.assert_allclose(got, wanted, tolerance, scale, err_msg=library)
    steady = dict.fromkeys(firsts, math.inf)
    for _ in range(ROUNDS):
        for library in firsts:
            time.sleep(0.05)  # for the last library's threads to stop spinning
            workers[library].send(None)
            steady[library] = min(steady[library], workers[library].recv())
    for worker in workers.values():
        worker.send("release")
    return {
        name: Result(steady[name], each.seconds, each.peak_bytes) for name, each in firsts.items()
    }


def figure(value: float) -> str:
    return f"{value:.{max(2 - math.floor(math.log10(value)), 0)}f}" if value > 0 else "0"


def print_table(title: str, table: Table, columns: dict[str, list[str]]) -> None:
    """Columns with nothing in them are left out."""
    columns = {head: cells for head, cells in columns.items() if any(cells)}
    print(f"\n| {title} | {' | '.join(columns)} |")
    print("|---" + "|--:" * len(columns) + "|")
    for name, *cells in zip(table, *columns.values(), strict=True):
        print(f"| {name} | {' | '.join(cells)} |")


def report(suite: list[Workload], table: Table, bytes_per_second: float) -> None:
    rows = [table[workload.name] for workload in suite]

    def column(library: str, field: str, unit: float) -> list[str]:
        return [figure(getattr(x[library], field) / unit) if library in x else "" for x in rows]

    steady = {library: column(library, "steady", 1e-3) for library in LIBRARIES}
    if not all({"ops", *COMPILERS} <= row.keys() for row in rows):
        print_table("steady state, ms", table, steady)
        return
    ratios = [min(row[name].steady for name in COMPILERS) / row["ops"].steady for row in rows]
    steady["ops over the faster compiler"] = [f"{ratio:.2f}x" for ratio in ratios]
    steady["ops' share of bandwidth"] = [
        f"{workload.bytes_moved / row['ops'].steady / bytes_per_second:.0%}"
        for workload, row in zip(suite, rows, strict=True)
    ]
    print_table("steady state, ms", table, steady)
    first = {f"{name}, ms": column(name, "first", 1e-3) for name in ("NumPy", *COMPILERS, "ops")}
    peaks = {f"{name}, MB": column(name, "peak", 1e6) for name in ("NumPy", "ops")}
    print_table("first call", table, first | peaks)
    mean = statistics.geometric_mean(ratios)
    print(f"\nops over the faster compiler: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")
    for name in ("ops", "ops, never compiled"):
        if gains := [
            row["NumPy"].steady / row[name].steady for row in rows if {"NumPy", name} <= row.keys()
        ]:
            print(
                f"{name} over NumPy: geometric mean {statistics.geometric_mean(gains):.2f}x",
                flush=True,
            )


def draw(table: Table, path: str) -> None:
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "keyfuse"})
    from matplotlib import pyplot

    colours = {"ops": "#1f6fb4", "torch.compile": "#e8833a", "jax.jit": "#8a8f98"}
    chart, axes = pyplot.subplots(figsize=(8, 5), layout="constrained")
    for place, (library, colour) in enumerate(colours.items()):
        gains = [row["NumPy"].steady / row[library].steady for row in table.values()]
        heights = numpy.arange(len(table)) + 0.28 * (place - 1)
        bars = axes.barh(heights, gains, 0.26, label=library, color=colour)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.set_yticks(range(len(table)), list(table))
    axes.invert_yaxis()
    axes.set_xlabel("times faster than NumPy (steady state)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    chart.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--match", default="", help="only workloads with this in their name")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--chart", help="draw the headline suite into this file")
    options = parser.parse_args()
    if unknown := set(options.suites) - SUITES.keys():
        parser.error(f"unknown suite {unknown.pop()!r}")

    threads = len(os.sched_getaffinity(0))
    bytes_per_second = bandwidth(threads)
    print(f"{threads} threads each; memory bandwidth {bytes_per_second / 1e9:.0f} GB/s")
    # Empty caches, so that a first call is a first call.
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= dict.fromkeys(("KEYFUSE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), cache)
        pools = ("OMP_NUM_THREADS", "NUMEXPR_NUM_THREADS", "KEYFUSE_NUM_THREADS")
        os.environ |= dict.fromkeys(pools, str(threads))
        context = multiprocessing.get_context("spawn")
        workers, processes = {}, []
        for library in options.libraries:
            workers[library], theirs = context.Pipe()
            processes.append(context.Process(target=serve, args=(library, theirs)))
            processes[-1].start()
            theirs.close()
        try:
            for name in options.suites or SUITES:
                suite = [each for each in SUITES[name] if options.match in each.name]
                table = {workload.name: measure(workload, workers) for workload in suite}
                if suite:
                    report(suite, table, bytes_per_second)
                if options.chart and suite == HEADLINE:
                    draw(table, options.chart)
        finally:
            for process in processes:
                process.terminate()
                process.join()


if __name__ == "__main__":
    main()
