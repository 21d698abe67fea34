"""Times rows of `cargo xtask bench` through the Python package, on inputs of the same kind."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence

import tapeworks.torch as tw
import torch
from torch import Tensor

Step = Callable[[], object]


def surfaces(batch: int, count: int, stretch: float) -> list[Tensor]:
    """A stretched sphere and a round one, with noise."""
    rays = torch.nn.functional.normalize(torch.randn(2, batch, count, 3), dim=-1)
    return [it * torch.tensor([scale, 1, 1]) + 0.01 * torch.randn_like(it) for it, scale in zip(rays, [stretch, 1])]


def trained(loss: Callable[[], Tensor], leaves: Sequence[Tensor]) -> Step:
    def step() -> None:
        for leaf in leaves:
            leaf.grad = None
        loss().backward()

    for leaf in leaves:
        leaf.requires_grad_()
    return step


def chamfer(x: Tensor, y: Tensor) -> Step:
    return trained(lambda: tw.chamfer_distance(x, y)[0], [x])


def emd(x: Tensor, y: Tensor) -> Step:
    return lambda: tw.earth_movers_distance(x, y)


def sinkhorn(x: Tensor, y: Tensor) -> Step:
    return trained(lambda: tw.sinkhorn_divergence(x, y).sum(), [x])


def adaptive(loss: tw.AdaptiveLossFunction | tw.AdaptiveVolumeLossFunction, batch: int, is_fused: bool = True) -> Step:
    x = torch.randn(batch, *loss.settings.sample)
    return trained(lambda: loss.mean(x) if is_fused else loss.lossfun(x).mean(), [x, *loss.parameters()])


def dct(x: Tensor) -> Step:
    return lambda: tw.dct(x)


ROWS: dict[str, Callable[[], Step]] = {
    "chamfer-small": lambda: chamfer(20 * torch.rand(1, 1024, 3), 10 * torch.rand(1, 2048, 3)),
    "chamfer-batch": lambda: chamfer(*surfaces(32, 2048, 1.2)),
    "chamfer-1m": lambda: chamfer(*surfaces(1, 10**6, 1.02)),
    "emd-2k": lambda: emd(*surfaces(1, 2048, 1.2)),
    "emd-8k": lambda: emd(*surfaces(1, 8192, 1.2)),
    "sinkhorn-4k": lambda: sinkhorn(*surfaces(1, 4096, 1.2)),
    "adaptive": lambda: adaptive(tw.AdaptiveLossFunction(65536), 64),
    "adaptive-unfused": lambda: adaptive(tw.AdaptiveLossFunction(65536), 64, False),
    "adaptive-volume": lambda: adaptive(tw.AdaptiveVolumeLossFunction((96, 112, 96, 1)), 2),
    "dct-128": lambda: dct(torch.randn(128, 128, 128)),
    "dct-mni": lambda: dct(torch.randn(197, 233, 189)),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or ROWS:
        torch.manual_seed(0)
        step = ROWS[name]()
        step()
        times: list[float] = []
        while len(times) < 3 or sum(times) < 2:
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        print(f"{name:20}{1e3 * statistics.median(times):10.3f} ms")
