"""The distances between point clouds. Clouds have the shape [B, N, 3]."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from peer import THREADS, Array, Peer, Peers, Workload, on_gpu


def chamfer(x: np.ndarray, y: np.ndarray) -> Peers:
    """The gradient for x, and the loss. A tie within rounding may go to another neighbour."""

    def dense(moving: torch.Tensor, fixed: torch.Tensor) -> list[Array]:
        squares = torch.cdist(moving, fixed).square()
        loss = squares.min(2).values.mean() + squares.min(1).values.mean()
        return [*torch.autograd.grad(loss, moving), loss]

    if x.shape[1] <= 4096:
        yield Peer("torch", partial(dense, torch.tensor(x, requires_grad=True), torch.tensor(y)), 1e-2)
    if on_gpu():
        return

    import napf
    import point_cloud_utils as pcu
    import pynanoflann
    from pykdtree.kdtree import KDTree
    from scipy.spatial import cKDTree

    def with_tree(nearest: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> list[Array]:
        loss, grads = 0.0, []
        for a, b in zip(x, y):
            forth, back = nearest(a, b).ravel(), nearest(b, a).ravel()
            ab, ba = a - b.take(forth, 0), a.take(back, 0) - b
            loss += (ab * ab).sum() / len(a) + (ba * ba).sum() / len(b)
            grads.append(2 / (len(x) * len(a)) * ab)
            for axis in range(3):
                grads[-1][:, axis] += 2 / (len(x) * len(b)) * np.bincount(back, ba[:, axis], len(a))
        return [grads, loss / len(x)]

    def flann(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
        tree = pynanoflann.KDTree(1)
        tree.fit(points)
        return tree.kneighbors(queries, n_jobs=THREADS)[1].astype(np.intp)

    searches = {
        "pykdtree": lambda q, p: KDTree(p).query(q)[1],
        "pynanoflann": flann,
        "napf": lambda q, p: napf.KDT(p, nthread=THREADS).query(q)[1],
        "point-cloud-utils": lambda q, p: pcu.k_nearest_neighbors(q, p, 1)[1],
        "scipy unbalanced": lambda q, p: cKDTree(p, balanced_tree=False, compact_nodes=False).query(q, workers=THREADS)[1],
    }
    yield from (Peer(name, partial(with_tree, nearest), 1e-2) for name, nearest in searches.items())


def emd(*clouds: np.ndarray) -> Peers:
    import lap
    import lapjv
    import ot
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    x, y = (cloud[0].astype(np.float64) for cloud in clouds)

    def assign(solve: Callable[[np.ndarray], np.ndarray]) -> list[Array]:
        return [np.linalg.norm(x - y[solve(cdist(x, y))], axis=1).mean()]

    def coarse_to_fine(a: np.ndarray, b: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost and b's potential. The simplex starts from the potentials of a quarter of the points."""
        costs, start = cdist(a, b), None
        if len(a) > 256:
            coarse = len(a) // 4
            u = (costs[:, :coarse] - coarse_to_fine(a[:coarse], b[:coarse])[1]).min(1)
            start = u, (costs - u[:, None]).min(0)
        cost, log = ot.emd2([], [], costs, numItermax=10**9, log=True, potentials_init=start)
        return cost, log["v"]

    yield Peer("pot", lambda: [ot.emd2([], [], cdist(x, y), numItermax=10**9)], 1e-9)
    yield Peer("pot lazy", lambda: [ot.lp.emd2_lazy(x, y, metric="euclidean", numItermax=10**9, return_matrix=False)], 1e-9)
    yield Peer("pot coarse-to-fine", lambda: coarse_to_fine(x, y)[:1], 1e-9)
    if len(x) <= 2048:  # They are far behind here already.
        yield Peer("scipy", partial(assign, lambda costs: linear_sum_assignment(costs)[1]), 1e-9)
        yield Peer("lap", partial(assign, lambda costs: lap.lapjv(costs, return_cost=False)[0]), 1e-9)
        yield Peer("lapjv f32", partial(assign, lambda costs: lapjv.lapjv(costs.astype(np.float32))[0]), 1e-6)


def annealed(softmin: Callable[..., Array], slope: Callable[..., Array], x: Array, y: Array, zero: Array) -> list[Array]:
    """GeomLoss's symmetric ε-scaling and its gradient for x, on clouds of equal size with the shape [3, N]."""
    diameter = float(np.linalg.norm(np.ptp(np.hstack([x, y]), axis=1)))
    halvings = math.ceil(math.log2(diameter / 0.05))
    schedule = [diameter**2, *(diameter**2 / 4**k for k in range(halvings)), 0.05**2]
    pairs, partners = [(x, y), (y, x), (x, x), (y, y)], [1, 0, 2, 3]

    def sweep(eps: float, potentials: list[Array]) -> list[Array]:
        return [softmin(zero[0] + eps, *pair, potentials[other]) for pair, other in zip(pairs, partners)]

    potentials = sweep(schedule[0], [zero] * 4)
    for eps in schedule:
        potentials = [(old + new) / 2 for old, new in zip(potentials, sweep(eps, potentials))]
    f, g, p, q = sweep(eps, potentials)
    grad = slope(zero[0] + eps, x, y, potentials[1], f) - slope(zero[0] + eps, x, x, potentials[2], p)
    return [np.asarray(grad).T / len(zero), np.asarray((f + g - p - q).mean())]


def kernels(xp: Any) -> list[Callable[..., Array]]:  # noqa: ANN401
    """The two N × M reductions of `annealed` in PyTorch or JAX, written so that a compiler can fuse them."""

    def scores(x: Array, y: Array, h: Array) -> Array:
        return h - sum((x[axis, :, None] - y[axis]) ** 2 for axis in range(3)) / 2

    def weights(exponents: Array) -> Array:
        return xp.exp(xp.clip(exponents, min=-60.0))  # The floor keeps subnormal numbers, which are slow, out.

    def softmin(eps: Array, x: Array, y: Array, h: Array) -> Array:
        top = xp.amax(scores(x, y, h), 1)
        return -top - eps * xp.log(weights((scores(x, y, h) - top[:, None]) * (1 / eps)).mean(1))

    def slope(eps: Array, x: Array, y: Array, h: Array, f: Array) -> Array:
        plan = weights((scores(x, y, h) + f[:, None]) * (1 / eps))
        return x - xp.stack([(plan * y[axis]).mean(1) for axis in range(3)])

    return [softmin, slope]


def sinkhorn(*clouds: np.ndarray) -> Peers:
    """The gradient for x, and the divergence. GeomLoss's multiscale mode and OTT take other steps, and so only come near."""
    from geomloss import SamplesLoss

    x, y = (cloud[0] for cloud in clouds)

    def geomloss(backend: str) -> list[Array]:
        moving = torch.tensor(x, requires_grad=True)
        loss = SamplesLoss("sinkhorn", p=2, blur=0.05, scaling=0.5, backend=backend)(moving, torch.tensor(y))
        return [*torch.autograd.grad(loss, moving), loss]

    yield Peer("geomloss", partial(geomloss, "tensorized"), 1e-3)
    if on_gpu():
        return

    import jax
    from ott.geometry import costs, epsilon_scheduler, pointcloud
    from ott.tools.sinkhorn_divergence import sinkhorn_divergence

    def ott(a: Array, b: Array) -> Array:
        """OTT's own iteration, with GeomLoss's schedule and number of sweeps. Its cost is twice GeomLoss's."""
        epsilon = epsilon_scheduler.Epsilon(2 * 0.05**2, init=4.0**7, decay=0.25)
        sweeps = {"min_iterations": 10, "max_iterations": 10, "inner_iterations": 10}
        options: dict[str, Any] = {"cost_fn": costs.SqEuclidean(), "epsilon": epsilon, "solve_kwargs": sweeps}
        return sinkhorn_divergence(pointcloud.PointCloud, a, b, **options)[0] / 2

    columns, compiled_ott = [x.T.copy(), y.T.copy(), np.zeros(len(x), np.float32)], jax.jit(jax.value_and_grad(ott))
    fused = [torch.compile(kernel, dynamic=False) for kernel in kernels(torch)]
    yield Peer("geomloss keops", partial(geomloss, "online"), 1e-3, True)
    yield Peer("geomloss multiscale", partial(geomloss, "multiscale"), 1e-3, True)
    yield Peer("ott-jax", lambda: jax.block_until_ready(compiled_ott(x, y))[::-1], 1e-3, True)
    yield Peer("torch.compile", partial(annealed, *fused, *map(torch.tensor, columns)), 1e-3, True)
    yield Peer("jax", partial(annealed, *map(jax.jit, kernels(jax.numpy)), *map(jax.numpy.asarray, columns)), 1e-3, True)


WORKLOADS: dict[str, Workload] = {
    "chamfer-small": chamfer,
    "chamfer-batch": chamfer,
    "chamfer-1m": chamfer,
    "emd-2k": emd,
    "emd-8k": emd,
    "sinkhorn-4k": sinkhorn,
}
