"""The adaptive loss and the DCT."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from peer import THREADS, Array, Peer, Peers, Workload, on_gpu


def robust_nll(x: torch.Tensor, latent_alpha: torch.Tensor, latent_scale: torch.Tensor) -> torch.Tensor:
    """Only the general branch, and a quadratic in place of log Z: a lower bound on a peer's work."""
    alpha = 0.001 + 1.998 * torch.sigmoid(latent_alpha)
    scale = 1e-5 + F.softplus(latent_scale + math.log(math.e - 1))
    b = 2 - alpha
    rho = b / alpha * (((x / scale).square() / b + 1).pow(alpha / 2) - 1)
    return (rho + scale.log() + 1.49 + alpha * (0.02 * alpha - 0.33)).mean()


def all_gradients(loss: Callable[..., torch.Tensor], x: np.ndarray) -> Callable[[], list[Array]]:
    """The result is the gradient for x, which the simplified formula has right."""
    inputs = [torch.tensor(x, requires_grad=True), *(torch.zeros(x.shape[1:], requires_grad=True) for _ in range(2))]
    return lambda: [torch.autograd.grad(loss(*inputs), inputs)[0]]


def adaptive(x: np.ndarray) -> Peers:
    yield Peer("torch", all_gradients(robust_nll, x))
    yield Peer("torch.compile", all_gradients(torch.compile(robust_nll, dynamic=False), x), compiles=True)


def cosines(side: int) -> np.ndarray:
    """The matrix of the orthonormal DCT-II."""
    frequencies, places = np.ogrid[:side, :side]
    scales = np.sqrt(np.where(frequencies > 0, 2, 1) / side)
    return (scales * np.cos(np.pi * frequencies * (places + 0.5) / side)).astype(np.float32)


def dct_by_matmul(matrices: list[Array], x: Array) -> Array:
    a, b, c = matrices
    return (a @ (b @ (x.reshape(-1, len(c)) @ c.T).reshape(x.shape)).reshape(*x.shape[:-2], -1)).reshape(x.shape)


def adaptive_volume(volumes: np.ndarray) -> Peers:
    x = volumes[..., 0]
    matrices = [torch.tensor(cosines(side)) for side in x.shape[1:]]
    whole = torch.compile(lambda x, *latents: robust_nll(dct_by_matmul(matrices, x), *latents), dynamic=False)
    yield Peer("torch.compile, DCT by matmul", all_gradients(whole, x), compiles=True)
    if not on_gpu():
        from torch_dct import dct_3d

        yield Peer("torch", all_gradients(lambda x, *latents: robust_nll(dct_3d(x, norm="ortho"), *latents), x))


def dct(x: np.ndarray) -> Peers:
    matrices = [cosines(side) for side in x.shape]
    if on_gpu():
        tensors, volume = [torch.tensor(matrix) for matrix in matrices], torch.tensor(x)
        yield Peer("torch matmul", lambda: [dct_by_matmul(tensors, volume)])
        return

    import ducc0
    import pyfftw
    import scipy.fft

    yield Peer("scipy", lambda: [scipy.fft.dctn(x, norm="ortho", workers=-1)])
    yield Peer("ducc0", lambda: [ducc0.fft.dct(x, 2, inorm=1, nthreads=THREADS)])

    source, target = (pyfftw.empty_aligned(x.shape, np.float32) for _ in range(2))
    plan = pyfftw.FFTW(source, target, (0, 1, 2), ["FFTW_REDFT10"] * 3, ("FFTW_MEASURE",), THREADS, planning_timelimit=5)
    source[:] = x

    def fftw() -> list[Array]:
        plan.execute()
        y = target * np.float32((8 * x.size) ** -0.5)
        for axis in range(3):
            y.swapaxes(0, axis)[0] *= np.float32(0.5**0.5)
        return [y]

    yield Peer("pyfftw", fftw)
    yield Peer("numpy matmul", lambda: [dct_by_matmul(matrices, x)])


WORKLOADS: dict[str, Workload] = {"adaptive": adaptive, "adaptive-volume": adaptive_volume, "dct-128": dct, "dct-mni": dct}
