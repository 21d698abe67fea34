"""Single ops and layers, with all their gradients."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from peer import Array, Peer, Peers, Workload, channels_last, load, on_gpu
from torch import nn


def matmul(a: np.ndarray, b: np.ndarray) -> Peers:
    left, right = torch.tensor(a), torch.tensor(b)
    yield Peer("torch", lambda: [left @ right])
    if not on_gpu():
        yield Peer("numpy", lambda: [a @ b])


def small_ops(weights: np.ndarray) -> Peers:
    def chain(tanh: Callable[[Array], Array], w: Array) -> Array:
        y = w
        for _ in range(1000):
            y = tanh(y * w + w)
        return y.sum()

    w = torch.tensor(weights, requires_grad=True)
    yield Peer("torch", lambda: torch.autograd.grad(chain(torch.tanh, w), w))
    if not on_gpu():
        import autograd
        import autograd.numpy as anp

        yield Peer("autograd", lambda: [autograd.grad(partial(chain, anp.tanh))(weights)])


def attention(is_causal: bool, *arrays: np.ndarray) -> Peers:
    queries, keys, values, cotangent = (torch.tensor(array, requires_grad=True) for array in arrays)

    def step() -> list[Array]:
        y = F.scaled_dot_product_attention(queries, keys, values, is_causal=is_causal)
        return [*torch.autograd.grad(y, [queries, keys, values], cotangent), y]

    yield Peer("torch", step)


def layer(module: nn.Module, layouts: list[str], x: np.ndarray, cotangent: np.ndarray, *params: np.ndarray) -> Peers:
    """The gradient for x, the output and the params' gradients, with the channels "first" or "last" in memory."""

    def step(forward: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor, cotangent: torch.Tensor) -> list[Array]:
        y = forward(x)
        by_x, *by_params = torch.autograd.grad(y, [x, *module.parameters()], cotangent)
        return [by_x, y, *by_params]

    # On a GPU, PyTorch's convolutions round their inputs to TF32 by default.
    tolerance = 1e-2 if on_gpu() else 1e-4
    for layout in layouts:
        load(module.to(torch.get_default_device()), params, layout == "last")
        tensors = [channels_last(torch.tensor(array)) if layout == "last" else torch.tensor(array) for array in (x, cotangent)]
        tensors[0].requires_grad_()
        yield Peer(f"torch channels-{layout}", partial(step, module, *tensors), tolerance)
        if layout == "last" and module in (LAYERS["conv2d"], LAYERS["conv3d"]):
            yield Peer(
                "torch.compile channels-last", partial(step, torch.compile(module, dynamic=False), *tensors), tolerance, True
            )


def convolution(module: nn.Module, x: np.ndarray, cotangent: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Peers:
    """Also in JAX, which gets its own best layouts. Its results are turned back as views."""
    yield from layer(module, ["first", "last"], x, cotangent, weight, bias)
    if on_gpu():
        return

    import jax

    rank = x.ndim - 2
    space, axes = "DHW"[-rank:], range(2, 2 + rank)
    layouts, orders = (f"N{space}C", f"{space}IO", f"N{space}C"), [(0, *axes, 1), (*axes, 1, 0), (0,), (0, *axes, 1)]
    arrays = [jax.numpy.asarray(array.transpose(order)) for array, order in zip((x, weight, bias, cotangent), orders)]

    @jax.jit
    def both_passes(x: Array, weight: Array, bias: Array, cotangent: Array) -> list[Array]:
        apply = partial(jax.lax.conv_general_dilated, window_strides=[1] * rank, padding="SAME", dimension_numbers=layouts)
        y, pull_back = jax.vjp(lambda x, weight, bias: apply(x, weight) + bias, x, weight, bias)
        by_x, by_weight, by_bias = pull_back(cotangent)
        return [by_x, y, by_weight, by_bias]

    def with_jax() -> list[Array]:
        return [np.asarray(r).transpose(np.argsort(order)) for r, order in zip(both_passes(*arrays), orders[:1] + orders)]

    yield Peer("jax", with_jax, compiles=True)


LAYERS: dict[str, nn.Module] = {
    "conv2d": nn.Conv2d(64, 64, 3, padding=1),
    "conv3d": nn.Conv3d(32, 32, 3, padding=1),
    "conv2d-16": nn.Conv2d(16, 16, 3, padding=1),
    "conv3d-30": nn.Conv3d(30, 30, 3, padding=1),
    "conv3d-120": nn.Conv3d(120, 120, 3, padding=1),
    "conv2d-256": nn.Conv2d(256, 256, 3, padding=1),
    "conv2d-512": nn.Conv2d(512, 512, 3, padding=1),
    "conv2d-odd": nn.Conv2d(37, 43, 3, padding=1),
    "conv2d-one": nn.Conv2d(1, 32, 3, padding=1),
    "conv2d-three": nn.Conv2d(3, 64, 7, stride=2, padding=3),
    "conv2d-stride": nn.Conv2d(64, 128, 3, stride=2, padding=1),
    "conv2d-pointwise": nn.Conv2d(64, 128, 1),
    "conv2d-depthwise": nn.Conv2d(96, 96, 3, padding=1, groups=96),
    "conv2d-narrow": nn.Conv2d(3, 3, 3, padding=1),
    "conv2d-to-one": nn.Conv2d(32, 1, 3, padding=1),
    "conv2d-grouped": nn.Conv2d(128, 128, 3, padding=1, groups=32),
    "conv2d-dilated": nn.Conv2d(64, 64, 3, padding=4, dilation=4),
    "conv3d-stem": nn.Conv3d(4, 60, 3, padding=1),
    "conv2d-single": nn.Conv2d(64, 64, 3, padding=1),
    "conv2d-transposed": nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1),
    "conv1d": nn.Conv1d(64, 64, 5, padding=2),
    "max-pool2d": nn.MaxPool2d(3, 2, 1),
    "max-pool3d": nn.MaxPool3d(2),
    "avg-pool2d": nn.AvgPool2d(2),
    "upsample3d": nn.Upsample(scale_factor=2, mode="trilinear"),
}

WORKLOADS: dict[str, Workload] = {
    "matmul": matmul,
    "small-ops": small_ops,
    "attention": partial(attention, True),
    "attention-one-head": partial(attention, False),
    **{name: partial(layer, module, ["first", "last"]) for name, module in LAYERS.items()},
    **{f"{name}-first": partial(layer, module, ["first"]) for name, module in LAYERS.items()},
    **{name: partial(convolution, LAYERS[name]) for name in ("conv2d", "conv3d")},
}
