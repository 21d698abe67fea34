#!/usr/bin/env python3
"""Time the Python peers on the workloads of `cargo xtask bench`.

Usage: bench.py [WORKLOAD...]    Prints one JSON line per workload and peer.
       bench.py --list           Prints the names of the workloads.

With --device=cuda as the first argument, only PyTorch and the peers built on it are timed, on the GPU and with PyTorch's
default settings. A peer that is not installed is then skipped.
"""

import ctypes
import json
import math
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

Step = Callable[[], object]
Peers = Iterator[tuple[str, Step]]

if sys.argv[1:] and sys.argv[1].startswith("--device="):
    torch.set_default_device(sys.argv.pop(1).removeprefix("--device="))
DEVICE = torch.get_default_device()
ON_GPU = DEVICE.type == "cuda"
CPU_ONLY_PEERS = {"scipy", "pot", "numpy", "autograd"}


def finish(step: Step) -> None:
    """Runs a step, and waits for the work that it has queued."""
    step()
    if ON_GPU:
        torch.cuda.synchronize(DEVICE)


def median_ms(step: Step, seconds: float = 2.0) -> float:
    """Median of the runs that fit in `seconds`, after a warm-up; three runs at least."""
    finish(step)
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        finish(step)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def peak_bytes(step: Step) -> int | None:
    """How far one step raises resident memory, so without its inputs and params. It needs Linux and glibc."""
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats(DEVICE)
        allocated = torch.cuda.memory_allocated(DEVICE)
        finish(step)
        return torch.cuda.max_memory_allocated(DEVICE) - allocated

    def status(key: str) -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split(key)[1].split()[0])

    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    before = status("VmRSS:")
    step()
    return max(0, status("VmHWM:") - before)


def on_device(peers: Peers) -> Peers:
    """The peers that can run on the device. A GPU machine may have nothing but PyTorch."""
    try:
        yield from ((peer, step) for peer, step in peers if not (ON_GPU and peer in CPU_ONLY_PEERS))
    except ModuleNotFoundError as error:
        if not ON_GPU:
            raise
        print(f"A peer is skipped: {error}", file=sys.stderr)


def surface(batch: int, count: int, seed: int, scale: float = 1.0) -> np.ndarray:
    """Points on the unit sphere, stretched along x by `scale`, with noise of sigma 0.01."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(batch, count, 3))
    points /= np.linalg.norm(points, axis=-1, keepdims=True)
    points[..., 0] *= scale
    return (points + 0.01 * rng.normal(size=points.shape)).astype(np.float32)


def cube(count: int, side: float) -> np.ndarray:
    return side * torch.rand(1, count, 3).numpy(force=True)


def chamfer_on_gpu(x: torch.Tensor, y: torch.Tensor) -> Peers:
    def dense() -> None:
        d = torch.cdist(x, y).square()
        torch.autograd.grad(d.min(2).values.mean() + d.min(1).values.mean(), x)

    if x.shape[1] <= 4096:
        yield "torch", dense


def chamfer(x: np.ndarray, y: np.ndarray) -> Peers:
    if ON_GPU:
        yield from chamfer_on_gpu(torch.tensor(x, requires_grad=True), torch.tensor(y))
        return

    from pykdtree.kdtree import KDTree
    from scipy.spatial import cKDTree

    def with_tree(nearest: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        for a, b in zip(x, y):
            ab, ba = a - b[nearest(a, b)], a[back := nearest(b, a)] - b
            (ab * ab).sum() / len(a) + (ba * ba).sum() / len(b)
            grad = 2 / len(a) * ab
            for axis in range(3):
                grad[:, axis] += 2 / len(b) * np.bincount(back, ba[:, axis], len(a))

    def dense() -> None:
        for a, b in zip(torch.from_numpy(x), torch.from_numpy(y)):
            d = torch.cdist(a.requires_grad_(), b).square()
            (d.min(1).values.mean() + d.min(0).values.mean()).backward()

    yield "pykdtree", partial(with_tree, lambda q, p: KDTree(p).query(q)[1])
    yield "scipy", partial(with_tree, lambda q, p: cKDTree(p).query(q, workers=-1)[1])
    if x.shape[1] <= 4096:
        yield "torch", dense


def emd(count: int) -> Peers:
    import ot
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    x, y = surface(1, count, 0, 1.2)[0], surface(1, count, 1)[0]
    yield "scipy", lambda: linear_sum_assignment(cdist(x, y))
    yield "pot", lambda: ot.emd2([], [], cdist(x, y), numItermax=10**9)


def sinkhorn() -> Peers:
    from geomloss import SamplesLoss

    x = torch.tensor(surface(1, 4096, 0, 1.2)[0]).requires_grad_()
    y = torch.tensor(surface(1, 4096, 1)[0])
    loss = SamplesLoss("sinkhorn", p=2, blur=0.05, scaling=0.5, backend="tensorized")
    yield "geomloss", lambda: loss(x, y).backward()


def robust_nll(x: torch.Tensor, latent_alpha: torch.Tensor, latent_scale: torch.Tensor) -> torch.Tensor:
    """Only the general branch, and a quadratic in place of log Z: a lower bound on a peer's work."""
    alpha = 0.001 + 1.998 * torch.sigmoid(latent_alpha)
    scale = 1e-5 + F.softplus(latent_scale + math.log(math.e - 1))
    b = 2 - alpha
    rho = b / alpha * (((x / scale).square() / b + 1).pow(alpha / 2) - 1)
    return (rho + scale.log() + 1.49 + alpha * (0.02 * alpha - 0.33)).mean()


def adaptive(shape: tuple[int, ...], volume: bool) -> Peers:
    if volume:
        import torch_dct

    x = torch.randn(shape, requires_grad=True)
    latents = [torch.zeros(shape[1:], requires_grad=True) for _ in range(2)]

    def step(nll: Callable[..., torch.Tensor]) -> None:
        residual = torch_dct.dct_3d(x, norm="ortho") if volume else x
        torch.autograd.grad(nll(residual, *latents), [x, *latents])

    yield "torch", partial(step, robust_nll)
    yield "torch.compile", partial(step, torch.compile(robust_nll, dynamic=False))


def dct(shape: tuple[int, ...]) -> Peers:
    import scipy.fft

    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    yield "scipy", lambda: scipy.fft.dctn(x, norm="ortho", workers=-1)


def training(model: nn.Module, x: torch.Tensor) -> Step:
    adam = torch.optim.Adam(model.parameters(), fused=True)

    def step() -> None:
        adam.zero_grad()
        model(x).square().mean().backward()
        adam.step()

    return step


def reversible(shape: tuple[int, ...], depth: int) -> Peers:
    import revtorch

    half, conv = shape[1] // 2, nn.Conv2d if len(shape) == 4 else nn.Conv3d

    def inner() -> nn.Module:
        return nn.Sequential(nn.GroupNorm(half // 2, half), nn.LeakyReLU(), conv(half, half, 3, padding=1, bias=False))

    blocks = nn.ModuleList(revtorch.ReversibleBlock(inner(), inner()) for _ in range(depth))
    yield "revtorch", training(revtorch.ReversibleSequence(blocks), torch.randn(shape, requires_grad=True))


def layer(shape: tuple[int, ...], module: nn.Module, layouts: tuple[str, ...]) -> Peers:
    """The forward pass and all gradients, with the channels "first" or "last" in memory."""

    def step(x: torch.Tensor, cotangent: torch.Tensor) -> None:
        torch.autograd.grad(module(x), [x, *module.parameters()], cotangent)

    for layout in layouts:
        x = torch.randn(shape)
        if layout == "last":
            x = x.movedim(1, -1).contiguous().movedim(-1, 1)
            for weight in module.parameters():
                weight.data = weight.data.movedim(1, -1).contiguous().movedim(-1, 1) if weight.ndim > 1 else weight.data
        yield f"torch channels-{layout}", partial(step, x.requires_grad_(), torch.randn_like(module(x)))


def resnet() -> Peers:
    import timm

    images, classes = torch.randn(8, 3, 224, 224), torch.randint(1000, (8,))

    def step(model: nn.Module, sgd: torch.optim.SGD) -> None:
        sgd.zero_grad()
        F.cross_entropy(model(images), classes).backward()
        sgd.step()

    for peer, layout in {"first": torch.contiguous_format, "last": torch.channels_last}.items():
        model = timm.create_model("resnet18").to(memory_format=layout)
        yield f"torch channels-{peer}", partial(step, model, torch.optim.SGD(model.parameters(), 1e-3, 0.9, fused=True))


def mlp() -> Peers:
    model = nn.Sequential(nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10))
    yield "torch", training(model, torch.randn(256, 784))


def matmul() -> Peers:
    a, b = torch.randn(1024, 1024), torch.randn(1024, 1024)
    yield "torch", lambda: a @ b
    yield "numpy", partial(np.matmul, a.numpy(force=True), b.numpy(force=True))


def small_ops() -> Peers:
    def chain(tanh: Callable, w: torch.Tensor) -> torch.Tensor:
        y = w
        for _ in range(1000):
            y = tanh(y * w + w)
        return y.sum()

    w = torch.rand(16, requires_grad=True)
    yield "torch", lambda: torch.autograd.grad(chain(torch.tanh, w), w)

    import autograd
    import autograd.numpy as anp

    yield "autograd", partial(autograd.grad(partial(chain, anp.tanh)), w.numpy(force=True))


WORKLOADS: dict[str, Callable[[], Peers]] = {
    "chamfer-small": lambda: chamfer(cube(1024, 20), cube(2048, 10)),
    "chamfer-batch": lambda: chamfer(surface(32, 2048, 0, 1.2), surface(32, 2048, 1)),
    "chamfer-1m": lambda: chamfer(surface(1, 10**6, 0, 1.02), surface(1, 10**6, 1)),
    "emd-2k": partial(emd, 2048),
    "emd-8k": partial(emd, 8192),
    "sinkhorn-4k": sinkhorn,
    "adaptive": partial(adaptive, (64, 65536), False),
    "adaptive-volume": partial(adaptive, (2, 96, 112, 96), True),
    "dct-128": partial(dct, (128, 128, 128)),
    "dct-mni": partial(dct, (197, 233, 189)),
    "reversible-2d": partial(reversible, (8, 32, 64, 64), 16),
    "reversible-3d": partial(reversible, (1, 60, 32, 32, 32), 4),
    "mlp": mlp,
    "matmul": matmul,
    "small-ops": small_ops,
    "resnet18": resnet,
}

LAYERS: dict[str, tuple[tuple[int, ...], nn.Module]] = {
    "conv2d": ((16, 64, 56, 56), nn.Conv2d(64, 64, 3, padding=1)),
    "conv3d": ((1, 32, 48, 48, 48), nn.Conv3d(32, 32, 3, padding=1)),
    "conv2d-16": ((8, 16, 64, 64), nn.Conv2d(16, 16, 3, padding=1)),
    "conv3d-30": ((1, 30, 32, 32, 32), nn.Conv3d(30, 30, 3, padding=1)),
    "conv3d-120": ((1, 120, 16, 16, 16), nn.Conv3d(120, 120, 3, padding=1)),
    "conv2d-256": ((16, 256, 14, 14), nn.Conv2d(256, 256, 3, padding=1)),
    "conv2d-512": ((16, 512, 7, 7), nn.Conv2d(512, 512, 3, padding=1)),
    "conv2d-odd": ((5, 37, 45, 51), nn.Conv2d(37, 43, 3, padding=1)),
    "conv2d-one": ((64, 1, 28, 28), nn.Conv2d(1, 32, 3, padding=1)),
    "conv2d-three": ((8, 3, 224, 224), nn.Conv2d(3, 64, 7, stride=2, padding=3)),
    "conv2d-stride": ((16, 64, 56, 56), nn.Conv2d(64, 128, 3, stride=2, padding=1)),
    "conv2d-pointwise": ((16, 64, 56, 56), nn.Conv2d(64, 128, 1)),
    "conv2d-depthwise": ((16, 96, 56, 56), nn.Conv2d(96, 96, 3, padding=1, groups=96)),
    "conv2d-narrow": ((16, 3, 128, 128), nn.Conv2d(3, 3, 3, padding=1)),
    "conv2d-to-one": ((16, 32, 64, 64), nn.Conv2d(32, 1, 3, padding=1)),
    "conv2d-grouped": ((16, 128, 28, 28), nn.Conv2d(128, 128, 3, padding=1, groups=32)),
    "conv2d-dilated": ((8, 64, 56, 56), nn.Conv2d(64, 64, 3, padding=4, dilation=4)),
    "conv3d-stem": ((1, 4, 48, 48, 48), nn.Conv3d(4, 60, 3, padding=1)),
    "conv2d-single": ((1, 64, 56, 56), nn.Conv2d(64, 64, 3, padding=1)),
    "conv2d-transposed": ((16, 64, 28, 28), nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1)),
    "conv1d": ((16, 64, 2048), nn.Conv1d(64, 64, 5, padding=2)),
    "max-pool2d": ((16, 64, 112, 112), nn.MaxPool2d(3, 2, 1)),
    "max-pool3d": ((1, 60, 64, 64, 64), nn.MaxPool3d(2)),
    "avg-pool2d": ((16, 64, 112, 112), nn.AvgPool2d(2)),
    "upsample3d": ((1, 60, 32, 32, 32), nn.Upsample(scale_factor=2, mode="trilinear")),
}
WORKLOADS |= {name: partial(layer, *case, ("first", "last")) for name, case in LAYERS.items()}
WORKLOADS |= {f"{name}-first": partial(layer, *case, ("first",)) for name, case in LAYERS.items()}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    if sys.argv[1:] == ["--list"]:
        print("\n".join(WORKLOADS))
        sys.exit()
    for name in sys.argv[1:] or WORKLOADS:
        for peer, run in on_device(WORKLOADS[name]()):
            figures = {"ms": round(median_ms(run), 3), "peak_bytes": peak_bytes(run)}
            print(json.dumps({"workload": name, "peer": peer, **figures}), flush=True)
