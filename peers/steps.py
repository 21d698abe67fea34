"""Whole training steps: the forward pass, the loss, the backward pass and the optimiser."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from peer import Peers, Workload, channels_last, load, training
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

# Calls a block on its inputs, either plainly or under a checkpoint.
Call = Callable[..., Tensor]

# Each side rounds its activations to 8 bits, at other places.
HALF_TOLERANCE = 5e-2


def double_conv(inputs: int, outputs: int) -> nn.Sequential:
    def unit(width: int) -> list[nn.Module]:
        return [nn.Conv3d(width, outputs, 3, padding=1, bias=False), nn.GroupNorm(8, outputs), nn.ReLU(inplace=True)]

    return nn.Sequential(*unit(inputs), *unit(outputs))


class Up(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.grow, self.convs = nn.ConvTranspose3d(2 * width, width, 2, stride=2), double_conv(2 * width, width)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.convs(torch.cat([skip, self.grow(x)], 1))


class UNet(nn.Module):
    """Four levels of 16 to 128 channels label each voxel of one 4 × 96³ volume with one of 4 classes."""

    def __init__(self) -> None:
        super().__init__()
        widths = (16, 32, 64, 128)
        self.stem = double_conv(4, 16)
        self.downs = nn.ModuleList(nn.Sequential(nn.MaxPool3d(2), double_conv(*pair)) for pair in pairwise(widths))
        self.ups = nn.ModuleList(Up(width) for width in widths[-2::-1])
        self.head = nn.Conv3d(16, 4, 1)

    def forward(self, call: Call, volume: Tensor, labels: Tensor) -> Tensor:
        x, skips = call(self.stem, volume), []
        for down in self.downs:
            skips.append(x)
            x = call(down, x)
        for up in self.ups:
            x = call(up, x, skips.pop())
        return call(lambda x: F.cross_entropy(self.head(x), labels), x)


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = nn.Sequential(nn.LayerNorm(384), nn.Linear(384, 3 * 384)), nn.Linear(384, 384)
        self.mlp = nn.Sequential(nn.LayerNorm(384), nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, 6, 64)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    """Twelve causal pre-norm layers of width 384 with 6 heads, on 4 × 512 tokens out of 16,384. The head is not tied."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(16384, 384), nn.Embedding(512, 384)
        self.layers = nn.ModuleList(Decoder() for _ in range(12))
        self.head = nn.Sequential(nn.LayerNorm(384), nn.Linear(384, 16384, bias=False))

    def forward(self, call: Call, tokens: Tensor, labels: Tensor) -> Tensor:
        x = self.words(tokens) + self.places.weight
        for layer in self.layers:
            x = call(layer, x)
        return call(lambda x: F.cross_entropy(self.head(x).flatten(0, 1), labels.flatten()), x)


class PointNet(nn.Module):
    """Shared layers 3-64-128-1024, the maximum over points, and 512-256-40, on 16 clouds of 8,192 points."""

    def __init__(self) -> None:
        super().__init__()

        def unit(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True))

        self.first, self.second, self.wide = unit(3, 64), unit(64, 128), unit(128, 1024)
        self.head = nn.Sequential(unit(1024, 512), unit(512, 256), nn.Linear(256, 40))

    def forward(self, call: Call, points: Tensor, labels: Tensor) -> Tensor:
        x = call(self.second, call(self.first, points.flatten(0, 1)))
        x = call(lambda x: self.wide(x).unflatten(0, points.shape[:2]).max(1).values, x)
        return call(lambda x: F.cross_entropy(self.head(x), labels), x)


def directly(block: Call, *inputs: Tensor) -> Tensor:
    return block(*inputs)


def layouts(x: np.ndarray) -> list[tuple[str, bool, Tensor]]:
    """For each layout of a batch, with the channels last at the end: what it adds to a name, whether they are, and the batch."""
    batch = torch.tensor(x)
    return (
        [(" channels-first", False, batch), (" channels-last", True, channels_last(batch))]
        if x.ndim > 3
        else [("", False, batch)]
    )


def whole_step(make: Callable[[], nn.Module], inputs: np.ndarray, labels: np.ndarray, *params: np.ndarray) -> Peers:
    """Eagerly in each layout. In the last, which is the faster, also with each block checkpointed, and compiled in two ways."""
    targets = torch.tensor(labels)
    variants = [("eager", layout) for layout in layouts(inputs)]
    variants += [(way, layouts(inputs)[-1]) for way in ("checkpointed", "compiled", "compiled, budget 0.2")]
    for way, (suffix, is_last, batch) in variants:
        model = load(make(), params, is_last)
        forward: Call = model
        if compiles := way.startswith("compiled"):
            torch.compiler.reset()
            torch._functorch.config.activation_memory_budget = 0.2 if "budget" in way else 1.0
            forward = torch.compile(model, fullgraph=True, dynamic=False)
        call = partial(checkpoint, use_reentrant=False) if way == "checkpointed" else directly
        adam = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
        yield training(f"torch {way}{suffix}", adam, partial(forward, call, batch, targets), compiles)


def mean_square(model: nn.Module, x: Tensor) -> Tensor:
    x.grad = None
    return model(x).square().mean()


def mlp(x: np.ndarray, *params: np.ndarray) -> Peers:
    model = load(nn.Sequential(nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)), params)
    yield training("torch", torch.optim.Adam(model.parameters(), fused=True), partial(mean_square, model, torch.tensor(x)))


def reversible(x: np.ndarray, *params: np.ndarray) -> Peers:
    import revtorch

    half, conv = x.shape[1] // 2, nn.Conv2d if x.ndim == 4 else nn.Conv3d

    def inner() -> nn.Module:
        return nn.Sequential(nn.GroupNorm(half // 2, half), nn.LeakyReLU(), conv(half, half, 3, padding=1, bias=False))

    for suffix, is_last, batch in layouts(x):
        blocks = nn.ModuleList(revtorch.ReversibleBlock(inner(), inner()) for _ in range(len(params) // 6))
        model = load(revtorch.ReversibleSequence(blocks), params, is_last)
        adam = torch.optim.Adam(model.parameters(), fused=True)
        yield training(f"revtorch{suffix}", adam, partial(mean_square, model, batch.requires_grad_()))


def resnet(images: np.ndarray, classes: np.ndarray, *params: np.ndarray) -> Peers:
    import timm

    def loss(model: nn.Module, batch: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(model(batch), labels)

    for suffix, is_last, _ in layouts(images):
        model = load(timm.create_model("resnet18"), params, is_last)
        sgd = torch.optim.SGD(model.parameters(), 1e-3, 0.9, fused=True)
        yield training(f"torch{suffix}", sgd, partial(loss, model, torch.tensor(images), torch.tensor(classes)))


def fine_tune(images: np.ndarray, classes: np.ndarray, *params: np.ndarray) -> Peers:
    """The backbone is all in bf16, and so are its activations. PEFT keeps the adapters in f32 unless it is told not to."""
    from peft import LoraConfig, get_peft_model
    from transformers import Dinov2Config, Dinov2ForImageClassification

    def loss(model: nn.Module, batch: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(model(batch).logits.float(), labels)

    for name, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16)):
        base = Dinov2ForImageClassification(Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, num_labels=10))
        base.gradient_checkpointing_enable({"use_reentrant": False})
        model = load(get_peft_model(base, LoraConfig(r=8, lora_alpha=8, target_modules=["q_proj", "v_proj"])), params).train()
        base.classifier.requires_grad_()
        for key, param in model.named_parameters():
            param.data = param.data.to(dtype if "lora_" in key else torch.bfloat16)
        trained = [param for param in model.parameters() if param.requires_grad]
        # The first B leads, since no A has a gradient while its B is zero.
        adam = torch.optim.AdamW([trained[1], trained[0], *trained[2:]], 1e-4, fused=True)
        batch = torch.tensor(images, dtype=torch.bfloat16)
        peer = training(f"transformers, {name} adapters", adam, partial(loss, model, batch, torch.tensor(classes)))
        yield peer._replace(tolerance=HALF_TOLERANCE)


WORKLOADS: dict[str, Workload] = {
    "mlp": mlp,
    "reversible-2d": reversible,
    "reversible-3d": reversible,
    "resnet18": resnet,
    "fine-tune": fine_tune,
    "step-unet": partial(whole_step, UNet),
    "step-transformer": partial(whole_step, Transformer),
    "step-pointnet": partial(whole_step, PointNet),
}
