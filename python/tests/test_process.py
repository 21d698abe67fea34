"""Memory, threads, signals and forks."""

import gc
import signal
import subprocess
import sys
import threading
import tracemalloc
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tapeworks
import tapeworks.torch as tw
import torch
from torch import Tensor

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc or forks")


@pytest.fixture
def without_collector() -> Iterator[None]:
    gc.disable()
    yield
    gc.enable()


def resident() -> int:
    tapeworks.empty_cache()
    return 1024 * int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0])


VOLUME = tw.AdaptiveVolumeLossFunction((16, 16, 16, 1))
# The losses of the leak reports, each of 4,096 values.
REPORTS: dict[str, Callable[[Tensor], Tensor]] = {
    "nndistance": lambda x: tw.chamfer_distance(x.view(16, 128, 2), x.detach().view(16, 128, 2).flip(0))[0],
    "emd": lambda x: tw.earth_movers_distance(x.view(4, 8, 128), x.detach().view(4, 8, 128).flip(0)).sum(),
    "volume": lambda x: VOLUME.lossfun(x.view(1, 16, 16, 16, 1)).mean(),
    "volume's mean": lambda x: VOLUME.mean(x.view(1, 16, 16, 16, 1)),
}


@on_linux
@pytest.mark.usefixtures("without_collector")
@pytest.mark.parametrize("loss", REPORTS.values(), ids=REPORTS)
@pytest.mark.parametrize("use", ["trained", "unused", "summed"])
def test_memory_stays_flat(loss: Callable[[Tensor], Tensor], use: str) -> None:
    x, total, steps = torch.rand(4096, requires_grad=True), torch.zeros(()), 60

    def run(count: int) -> int:
        nonlocal total
        for _ in range(count):
            value = loss(x * 2)
            if use != "unused":
                value.backward()
            if use == "summed":
                total = total + value
        return resident()

    before = run(10)
    # PyTorch's own nodes, which a sum keeps, take less than one tensor.
    assert run(steps) - before < steps * x.nbytes * (0.9 if use == "summed" else 0.25)


@pytest.mark.usefixtures("without_collector")
def test_an_input_is_neither_copied_nor_kept() -> None:
    x = np.random.default_rng(0).random((1, 4000, 16))
    tracemalloc.start()
    tapeworks.chamfer_distance(x, x[:, :2])
    tw.chamfer_distance(torch.from_numpy(x), torch.from_numpy(x[:, :2]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8
    tapeworks.earth_movers_distance(x[:, :4], x[:, :2])
    alive = weakref.ref(x)
    del x
    assert alive() is None


@pytest.mark.parametrize("distance", [tapeworks.earth_movers_distance, tapeworks.sinkhorn_divergence])
def test_ctrl_c_from_a_thread_that_needs_the_gil(distance: Callable[..., object]) -> None:
    # Left alone, either would take minutes.
    x, y = np.random.default_rng(0).random((2, 2000, 300, 40))
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        distance(x, y)
    assert tapeworks.earth_movers_distance(x[0, :5], x[0, :5]) == 0


def sample(seed: int) -> Tensor:
    x = torch.rand(4, 300, 3, generator=torch.Generator().manual_seed(seed))
    torch.set_num_threads(2)
    return tw.chamfer_distance(x, x + 0.1)[0] + tw.earth_movers_distance(x[:, :20], x[:, 20:40]).sum()


@on_linux
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_forked_workers() -> None:
    want = [sample(seed) for seed in range(4)]
    options: dict[str, Any] = {"dataset": range(4), "batch_size": None, "collate_fn": sample}
    loader: Iterable[Tensor] = torch.utils.data.DataLoader(**options, num_workers=2, multiprocessing_context="fork", timeout=120)
    assert list(loader) == want


@on_linux
def test_threads_follow_torch() -> None:
    program = """
import glob, sys, tapeworks
assert "torch" not in sys.modules
import torch, tapeworks.torch
for threads in 1, 2:
    torch.set_num_threads(threads)
    tapeworks.torch.chamfer_distance(torch.rand(8, 500, 3), torch.rand(8, 500, 3))
    print(any(open(name).read().startswith("tapeworks") for name in glob.glob("/proc/self/task/*/comm")))
"""
    output = subprocess.run([sys.executable, "-c", program], env={"RAYON_NUM_THREADS": "2"}, capture_output=True, check=True)
    assert output.stdout.split() == [b"False", b"True"]
