"""Barron's robust losses with the names and state of robust_loss_pytorch, and the DCT."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import _native
from .._arguments import count, counts
from ._autograd import Call, Context, floats, on_host, opaque, run

Device = torch.device | str | int | None
FloatDType = torch.dtype | np.dtype[Any] | type | str


class Settings(NamedTuple):
    """All that defines a loss but its latents. The native module reads these fields."""

    sample: Sequence[int]
    channels_first: bool = False
    students_t: bool = False
    alpha_lo: float = 0.001
    alpha_hi: float = 1.999
    alpha_init: float | None = None
    scale_lo: float = 1e-5
    scale_init: float = 1.0
    color_space: str = "RGB"
    representation: str = "PIXEL"
    wavelet_num_levels: int = 0
    wavelet_scale_base: float = 1.0


def _torch_dtype(float_dtype: FloatDType) -> torch.dtype:
    dtype = float_dtype if isinstance(float_dtype, torch.dtype) else getattr(torch, np.dtype(float_dtype).name, None)
    if dtype not in (torch.float32, torch.float64):
        raise TypeError(f"float_dtype must be float32 or float64, got {float_dtype!r}")
    return dtype


class _Loss(torch.nn.Module):
    """A likelihood for samples of one shape."""

    settings: Settings

    def _latents(self) -> list[Tensor]:
        raise NotImplementedError

    @opaque
    def _evaluate(self, x: Tensor, takes_mean: bool) -> Tensor:
        inputs = [floats("x", x), *(floats("a latent", latent) for latent in self._latents())]
        if any(latent.dtype != inputs[0].dtype for latent in inputs):
            raise TypeError(f"x must have the loss's float_dtype, {inputs[-1].dtype}, got {x.dtype}")
        return run(Call(_native.adaptive(self.settings, takes_mean)), inputs, [0, 0, 0] if takes_mean else None)[0][0]

    def lossfun(self, x: Tensor) -> Tensor:
        """The negative log-likelihood of each residual, or of each coefficient of an image or a volume."""
        return self._evaluate(x, False)

    def mean(self, x: Tensor) -> Tensor:
        """`lossfun(x).mean()`, in less time and memory."""
        return self._evaluate(x, True)

    def forward(self, x: Tensor) -> Tensor:
        """The same as `lossfun`."""
        return self.lossfun(x)


class _Vector(_Loss):
    """A loss that holds its latents, each in the shape (1, num_dims). What is fixed has none."""

    def __init__(self, settings: Settings, float_dtype: FloatDType, device: Device) -> None:
        super().__init__()
        self.settings, self.float_dtype, self.device = settings, _torch_dtype(float_dtype), device
        if 0 in settings.sample:
            raise ValueError(f"no axis of a sample may be empty, got {tuple(settings.sample)}")
        latents = _native.initial_latents(settings, self.float_dtype == torch.float64)
        self.num_dims, self._names = math.prod(settings.sample), [name for name, _ in latents]
        for name, value in latents:
            latent = torch.full((1, self.num_dims), value, dtype=self.float_dtype, device=device)
            self.register_parameter(name, torch.nn.Parameter(latent))

    def _latents(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names]

    def _latent(self, name: str) -> Tensor:
        """A latent, or zeros in place of one whose range is empty."""
        if name in self._names:
            return getattr(self, name)
        others = self._latents() or [torch.empty(1, self.num_dims, dtype=self.float_dtype, device=self.device)]
        return torch.zeros_like(others[0])

    def scale(self) -> Tensor:
        """The scale of each dimension, (1, num_dims)."""
        low, initial = self.settings.scale_lo, self.settings.scale_init
        return low + (initial - low) * torch.nn.functional.softplus(self._latent("latent_scale") + math.log(math.e - 1))


class AdaptiveLossFunction(_Vector):
    """A loss for residuals of the shape (batch, num_dims), which learns a shape α and a scale for each dimension.

    Give its `parameters()` to the optimiser.

    Args:
        float_dtype: float32 or float64, of NumPy or PyTorch.
        alpha_lo, alpha_hi: The range of α. If they are equal, α is fixed.
        alpha_init: Where α starts. The default is the middle of its range.
        scale_lo, scale_init: The least and the first scale. If they are equal, the scale is fixed.
    """

    def __init__(
        self,
        num_dims: int,
        float_dtype: FloatDType = torch.float32,
        device: Device = None,
        alpha_lo: float = 0.001,
        alpha_hi: float = 1.999,
        alpha_init: float | None = None,
        scale_lo: float = 1e-5,
        scale_init: float = 1.0,
    ) -> None:
        settings = Settings([count("num_dims", num_dims)], False, False, alpha_lo, alpha_hi, alpha_init, scale_lo, scale_init)
        super().__init__(settings, float_dtype, device)

    def alpha(self) -> Tensor:
        """α of each dimension, (1, num_dims)."""
        low, high = self.settings.alpha_lo, self.settings.alpha_hi
        return low + (high - low) * self._latent("latent_alpha").sigmoid()


class StudentsTLossFunction(_Vector):
    """`AdaptiveLossFunction` with Student's t-distribution, which learns its degrees of freedom in place of α."""

    def __init__(
        self,
        num_dims: int,
        float_dtype: FloatDType = torch.float32,
        device: Device = None,
        scale_lo: float = 1e-5,
        scale_init: float = 1.0,
    ) -> None:
        settings = Settings([count("num_dims", num_dims)], students_t=True, scale_lo=scale_lo, scale_init=scale_init)
        super().__init__(settings, float_dtype, device)

    def df(self) -> Tensor:
        """The degrees of freedom of each dimension, (1, num_dims)."""
        return self._latent("log_df").exp()


class _Spatial(_Loss):
    """A loss on the coefficients of a transform. Its latents are those of a loss for vectors."""

    def __init__(
        self, domain: dict[str, Any], float_dtype: FloatDType, device: Device, use_students_t: bool, **options: float | None
    ) -> None:
        super().__init__()
        family: Callable[..., _Vector] = StudentsTLossFunction if use_students_t else AdaptiveLossFunction
        self.adaptive_lossfun: Any = family(math.prod(domain["sample"]), float_dtype, device, **options)
        self.settings = self.adaptive_lossfun.settings._replace(**domain)
        _native.initial_latents(self.settings, self.adaptive_lossfun.float_dtype == torch.float64)

    def _latents(self) -> list[Tensor]:
        return self.adaptive_lossfun._latents()

    def alpha(self) -> Tensor:
        """α of each coefficient, in the shape of a sample."""
        if self.settings.students_t:
            raise ValueError("Student's t has no alpha; use `df`")
        return self.adaptive_lossfun.alpha().view(*self.settings.sample)

    def df(self) -> Tensor:
        """The degrees of freedom of each coefficient, in the shape of a sample."""
        if not self.settings.students_t:
            raise ValueError("only Student's t has degrees of freedom; use `alpha`")
        return self.adaptive_lossfun.df().view(*self.settings.sample)

    def scale(self) -> Tensor:
        """The scale of each coefficient, in the shape of a sample."""
        return self.adaptive_lossfun.scale().view(*self.settings.sample)


def _sample(name: str, size: Sequence[int], rank: int) -> list[int]:
    sample = counts(name, size)
    if len(sample) != rank:
        raise ValueError(f"{name} must have {rank} lengths, the channels included, got {tuple(sample)}")
    return sample


class AdaptiveImageLossFunction(_Spatial):
    """An adaptive loss for residuals of the shape (batch, *image_size), after a change of colours and of basis.

    Args:
        image_size: The two sides and then the channels.
        color_space: "YUV" converts three RGB channels, and "RGB" leaves any number as they are.
        wavelet_num_levels, wavelet_scale_base: The depth of a wavelet, and the factor from one level to the next.
        use_students_t: Whether to use `StudentsTLossFunction`.
        **options: Those of `AdaptiveLossFunction` or `StudentsTLossFunction`.
    """

    def __init__(
        self,
        image_size: Sequence[int],
        float_dtype: FloatDType = torch.float32,
        device: Device = None,
        color_space: Literal["RGB", "YUV"] = "YUV",
        representation: Literal["CDF9/7", "LeGall5/3", "DCT", "PIXEL"] = "CDF9/7",
        wavelet_num_levels: int = 5,
        wavelet_scale_base: float = 1.0,
        use_students_t: bool = False,
        **options: float | None,
    ) -> None:
        domain = {
            "sample": _sample("image_size", image_size, 3),
            "color_space": color_space,
            "representation": representation,
            "wavelet_num_levels": count("wavelet_num_levels", wavelet_num_levels),
            "wavelet_scale_base": wavelet_scale_base,
        }
        super().__init__(domain, float_dtype, device, use_students_t, **options)
        self.image_size = tuple(image_size)


class AdaptiveVolumeLossFunction(_Spatial):
    """An adaptive loss for residuals of the shape (batch, *volume_size), after a three-dimensional DCT of each channel.

    Args:
        volume_size: The three sides and then the channels, or with `channels_first` the channels and then the sides.
        use_students_t: Whether to use `StudentsTLossFunction`.
        **options: Those of `AdaptiveLossFunction` or `StudentsTLossFunction`.
    """

    def __init__(
        self,
        volume_size: Sequence[int],
        float_dtype: FloatDType = torch.float32,
        device: Device = None,
        channels_first: bool = False,
        use_students_t: bool = False,
        **options: float | None,
    ) -> None:
        domain = {"sample": _sample("volume_size", volume_size, 4), "channels_first": channels_first}
        super().__init__(domain, float_dtype, device, use_students_t, **options)


@opaque
def lossfun(x: Tensor, alpha: Tensor | float, scale: Tensor | float, approximate: bool = False, epsilon: float = 1e-6) -> Tensor:
    """Barron's general robust loss of each element, as in `robust_loss_pytorch.general`. All three inputs broadcast.

    Args:
        alpha: 2 gives half the squared error, 1 Charbonnier's loss, 0 Cauchy's, −2 Geman and McClure's, and −∞ Welsch's.
        scale: The size of the quadratic bowl around 0. It must be positive.
        approximate, epsilon: There is only the exact form, so these must keep their defaults.
    """
    if approximate or epsilon != 1e-6:
        raise ValueError(f"lossfun: there is only the exact form, got approximate={approximate} and epsilon={epsilon}")
    x = floats("x", x)
    named = {"alpha": alpha, "scale": scale}
    others = [x.new_tensor(it) if isinstance(it, int | float | np.number) else floats(name, it) for name, it in named.items()]
    # As in torch's own operations, a tensor without axes follows the others.
    return run(Call(_native.general_loss()), [x, *(it if it.ndim else it.to(x) for it in others)])[0][0]


class _Dct(torch.autograd.Function):
    """It is orthonormal, so its gradient is its inverse."""

    @staticmethod
    def forward(ctx: Context, x: Tensor, axes: list[int], is_inverse: bool) -> Tensor:
        ctx.inverse = axes, not is_inverse
        return Call(_native.dct(axes, is_inverse)).run([x])[0][0]

    @staticmethod
    def backward(ctx: Context, cotangent: Tensor) -> tuple[Tensor, None, None]:
        return _Dct.apply(cotangent, *ctx.inverse), None, None


@opaque
def _transform(x: Tensor, dim: int | Sequence[int] | None, is_inverse: bool) -> Tensor:
    [hosted], back = on_host([floats("x", x)])
    axes = [operator.index(axis) for axis in (range(x.ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim])]
    if not all(-x.ndim <= axis < x.ndim for axis in axes):
        raise ValueError(f"dct: an axis must lie from {-x.ndim} to {x.ndim - 1}, got {dim}")
    return back(_Dct.apply(hosted, axes, is_inverse))


def dct(x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """The orthonormal DCT-II along some axes or all, as `scipy.fft.dctn(x, axes=dim, norm="ortho")`."""
    return _transform(x, dim, False)


def inverse_dct(x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """The inverse of `dct`."""
    return _transform(x, dim, True)
