"""Neighbours and sampling, as in `pytorch3d.ops`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _arguments, _native
from .._arguments import count, counts, ensure_batch
from ._autograd import Call, Context, final, floats, on_host, opaque

Lengths = Tensor | Sequence[int] | None


class Neighbours(NamedTuple):
    """For each point of p1: the distances to its neighbours in p2, their indices, and on request the neighbours."""

    dists: Tensor
    idx: Tensor
    knn: Tensor | None


def _rows(x: Tensor, indices: Tensor) -> Tensor:
    """The rows of x, (B, M, C), at indices of the shape (B, …), with zeros for −1."""
    padded = torch.cat([x.new_zeros(len(x), 1, x.shape[2]), x], 1)
    places = (indices + 1).flatten(1)[..., None].expand(-1, -1, x.shape[2])
    return padded.gather(1, places).view(*indices.shape, x.shape[2])


class _Search(torch.autograd.Function):
    """Distances to the neighbours that a search chooses. The choice is a constant."""

    @staticmethod
    def forward(ctx: Context, search: _native.Function, norm: int, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        [distances], [indices], _ = Call(search).run([x, y])
        ctx.norm = norm
        ctx.save_for_backward(x, y, indices)
        # The search gives NaN for a pair with a coordinate that is not finite, and its gradients must show that too.
        ctx.spoiled = distances[:, :1, 0].isnan().any(1).nonzero().flatten().tolist()
        return distances, indices

    @staticmethod
    def backward(ctx: Context, cotangent: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        x, y, indices = ctx.saved_tensors
        with torch.no_grad():
            slopes = _rows(y, indices).neg_().add_(x[:, :, None])
            slopes = (slopes.sign_() if ctx.norm == 1 else slopes.mul_(2)).mul_(cotangent[..., None])
            slopes.masked_fill_(indices[..., None] < 0, 0)
            places = (indices + 1).flatten(1)[..., None].expand(-1, -1, y.shape[2])
            by_y = y.new_zeros(len(y), y.shape[1] + 1, y.shape[2]).scatter_add_(1, places, slopes.flatten(1, 2))
            gradients = [slopes.sum(2), -by_y[:, 1:]]
            for gradient in gradients:
                gradient[ctx.spoiled] = torch.nan
        return None, None, *final(gradients, [x, y, cotangent])


def _search(name: str, search: _native.Function, norm: int, p1: Tensor, p2: Tensor, with_points: bool) -> Neighbours:
    clouds = [floats(f"{name}: p1", p1), floats(f"{name}: p2", p2)]
    for cloud in clouds:
        ensure_batch(f"{name}: a batch", cloud.shape)
    hosted, back = on_host(clouds)
    distances, indices = map(back, _Search.apply(search, norm, *hosted))
    return Neighbours(distances, indices, _rows(p2, indices) if with_points else None)


@opaque
def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Lengths = None,
    lengths2: Lengths = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> Neighbours:
    """For each point of p1, (B, N, D), its K nearest in p2, (B, M, D). A slot without a neighbour holds 0 throughout.

    Args:
        lengths1, lengths2: The number of points in each cloud, if they are padded.
        norm: 2 for squared Euclidean distances, or 1 for sums of absolute differences.
        version: It chooses a CUDA kernel in PyTorch3D, and must be −1.
        return_nn: Whether to give the neighbours themselves, (B, N, K, D).
        return_sorted: With False any order may come. It is always by distance, and then by index.
    """
    if version != -1:
        raise ValueError(f"knn_points: there is only one kernel, so version must be -1, got {version!r}")
    sizes = [_arguments.lengths("lengths1", lengths1), _arguments.lengths("lengths2", lengths2)]
    found = _search("knn_points", _native.knn(sizes, count("K", K), count("norm", norm)), norm, p1, p2, False)
    indices = found.idx.clamp(min=0)
    return Neighbours(found.dists, indices, knn_gather(p2, indices, lengths2) if return_nn else None)


@opaque
def knn_gather(x: Tensor, idx: Tensor, lengths: Lengths = None) -> Tensor:
    """The features of x, (B, M, C), at the indices that `knn_points` gave, (B, N, K), with 0 past each cloud's length."""
    ensure_batch("knn_gather: x", x.shape)
    sizes = torch.as_tensor([x.shape[1]] * len(x) if lengths is None else lengths, device=idx.device)
    if idx.ndim != 3 or len(idx) != len(x) or sizes.shape != (len(x),):
        shapes = ", ".join(str(tuple(it.shape)) for it in (x, idx, sizes))
        raise ValueError(f"knn_gather: x, idx and lengths must be (B, M, C), (B, N, K) and (B,), got {shapes}")
    indices = idx.masked_fill(torch.arange(idx.shape[2], device=idx.device) >= sizes[:, None, None], -1)
    if indices.numel() and not -1 <= indices.min() <= indices.max() < x.shape[1]:
        raise ValueError(f"knn_gather: an index must lie below {x.shape[1]}, got {indices.min()} to {indices.max()}")
    return _rows(x, indices)


@opaque
def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Lengths = None,
    lengths2: Lengths = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
    skip_points_outside_cube: bool = False,
) -> Neighbours:
    """For each point of p1, (B, N, D), the first K points of p2, (B, M, D), that lie strictly within the radius.

    The distances are squared. A slot without a neighbour has the index −1, and 0 elsewhere.

    Args:
        lengths1, lengths2: The number of points in each cloud, if they are padded.
        return_nn: Whether to give the neighbours themselves, (B, N, K, D).
        skip_points_outside_cube: It changes no result. Far points are always skipped.
    """
    sizes = [_arguments.lengths("lengths1", lengths1), _arguments.lengths("lengths2", lengths2)]
    return _search("ball_query", _native.ball_query(sizes, count("K", K), radius), 2, p1, p2, return_nn)


@opaque
def sample_farthest_points(
    points: Tensor, lengths: Lengths = None, K: int | Sequence[int] | Tensor = 50, random_start_point: bool = False
) -> tuple[Tensor, Tensor]:
    """Spreads a sample over each cloud, (B, N, D): each new point is the one farthest from those before.

    Args:
        lengths: The number of points in each cloud, if they are padded.
        K: The size of the sample, for all clouds or for each.
        random_start_point: Whether the first point is drawn, under `torch.manual_seed`. Otherwise it is point 0.

    Returns:
        The points, (B, max K, D), and their indices. Slots past a cloud's K or its length hold 0 and −1.
    """
    [hosted], back = on_host([floats("sample_farthest_points: points", points)])
    ensure_batch("sample_farthest_points: points", hosted.shape)
    sizes = counts("K", K) if isinstance(K, Sequence) or getattr(K, "ndim", None) else [count("K", K)] * len(points)
    seed = int(torch.randint(2**62, (), device="cpu")) if random_start_point else None
    [indices] = map(back, Call(_native.farthest_points(_arguments.lengths("lengths", lengths), sizes, seed)).run([hosted])[1])
    return _rows(points, indices), indices
