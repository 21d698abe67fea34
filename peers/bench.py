#!/usr/bin/env python3
"""Time the Python peers on the inputs of one workload, and compare their results with those of Tapeworks.

`cargo xtask bench --peers` calls this. It prints one JSON line for each peer. Compiling and planning are outside the step, which
flatters the peers that need them. It needs Linux, glibc and a C++ compiler.
"""

import argparse
import contextlib
import ctypes
import itertools
import json
import math
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import clouds
import layers
import numpy as np
import robust
import steps
import torch
import volumes
from peer import Array, Peer, on_gpu

WORKLOADS = clouds.WORKLOADS | layers.WORKLOADS | robust.WORKLOADS | steps.WORKLOADS | volumes.WORKLOADS
# A median is of this many seconds and at least this many runs, as for Tapeworks.
SECONDS, FEWEST_RUNS = 2.0, 3
# A step that takes longer than this runs only once, unless it compiles.
SLOW_SECONDS = 8.0


def status(key: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(key)[1].split()[0])


def start_meter() -> Callable[[], int]:
    """Gives a function that reads how far resident memory has risen from here on. On a GPU, it is allocated memory."""
    if on_gpu():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return lambda: torch.cuda.max_memory_allocated() - before
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS:")
    return lambda: max(0, status("VmHWM:") - before)


def difference(got: Array, want: np.ndarray) -> float:
    values = np.asarray(got.to(torch.float64).numpy(force=True) if isinstance(got, torch.Tensor) else got, np.float64)
    return float(np.linalg.norm(values.ravel() - want.ravel()) / np.linalg.norm(want.astype(np.float64)))


def measure(peer: Peer, expected: list[np.ndarray]) -> dict[str, object]:
    def run() -> tuple[float, list[Array]]:
        start = time.perf_counter()
        results = list(peer.step())
        if on_gpu():
            torch.cuda.synchronize()
        return time.perf_counter() - start, results

    meter = start_meter()
    first, results = run()
    rise = meter()
    worst = float(np.max([difference(got, want) for got, want in zip(results, expected)]))
    del results
    times = [first]
    if peer.compiles or first < SLOW_SECONDS:
        times = []
        while len(times) < FEWEST_RUNS or sum(times) < SECONDS:
            times.append(run()[0])
        meter = start_meter()
        run()
        rise = meter()
    figures = {"peer": peer.name, "ms": round(1e3 * statistics.median(times), 3), "rise_bytes": rise}
    return {**figures, "difference": worst if math.isfinite(worst) else None, "agrees": worst <= peer.tolerance}


def read(folder: Path, kind: str) -> list[np.ndarray]:
    paths = (folder / f"{kind}-{index}.npy" for index in itertools.count())
    return [np.load(path) for path in itertools.takewhile(Path.exists, paths)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="on a GPU, only PyTorch and the peers built on it run")
    parser.add_argument("--list", action="store_true", help="print the names of the workloads")
    parser.add_argument("workload", nargs="?", choices=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("folder", nargs="?", type=Path, help="where Tapeworks has left its inputs and results")
    parser.add_argument("peers", nargs="*", help="the default is all")
    arguments = parser.parse_args()
    if arguments.list:
        print("\n".join(WORKLOADS))
        return
    if not arguments.folder:
        parser.error("give a workload and a folder")

    warnings.simplefilter("ignore")
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    os.environ.setdefault("CXXFLAGS", "-march=native")  # For KeOps.
    # A default device, even the CPU, slows every call of PyTorch's.
    if arguments.device != "cpu":
        torch.set_default_device(arguments.device)
    expected, rows = read(arguments.folder, "result"), sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # KeOps prints its progress.
        for peer in WORKLOADS[arguments.workload](*read(arguments.folder, "input")):
            if peer.name in arguments.peers or not arguments.peers:
                print(json.dumps(measure(peer, expected)), file=rows, flush=True)


if __name__ == "__main__":
    main()
