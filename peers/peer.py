"""What a workload gives to `bench.py`."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

THREADS = len(os.sched_getaffinity(0))
Array = Any  # Of NumPy, PyTorch or JAX.


class Peer(NamedTuple):
    """One library's way to take a step. The step gives the workload's results in their order, or the first ones."""

    name: str
    step: Callable[[], Sequence[Array]]
    tolerance: float = 1e-4
    compiles: bool = False


Peers = Iterator[Peer]
# It takes the inputs that Tapeworks had, as NumPy arrays.
Workload = Callable[..., Peers]


def on_gpu() -> bool:
    """Whether only PyTorch and the peers built on it can run."""
    return torch.get_default_device().type == "cuda"


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.ndim > 2 else x


def load(model: torch.nn.Module, params: Iterable[Array], has_channels_last: bool = False) -> torch.nn.Module:
    """Gives the model these values, in the order of its parameters."""
    for param, array in zip(model.parameters(), params, strict=True):
        value = torch.tensor(array).view(param.shape)
        param.data = channels_last(value) if has_channels_last else value
    return model


def training(name: str, optimizer: torch.optim.Optimizer, loss: Callable[[], torch.Tensor], compiles: bool = False) -> Peer:
    """The result is the first param's gradient. Rounding tips a few rectifiers and maxima the other way, and each shows in it."""

    def step() -> list[Array]:
        loss().backward()
        gradient = optimizer.param_groups[0]["params"][0].grad
        optimizer.step()
        optimizer.zero_grad()
        return [gradient]

    return Peer(name, step, 1e-2, compiles)
