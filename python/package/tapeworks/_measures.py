"""The distances and scores that NumPy and PyTorch share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import count, ensure_batch, lengths

Array = TypeVar("Array")


class Plan(NamedTuple):
    """How one cloud's mass moves onto the other's: `masses[k]` goes from `x[x_indices[k]]` to `y[y_indices[k]]`.

    For clouds of one size and without weights, `y_indices` is the match of each point of x. The plan costs `upper`, and no
    plan costs less than `lower`.
    """

    x_indices: Any
    y_indices: Any
    masses: Any
    lower: float
    upper: float


class Score(NamedTuple):
    """The scores of one label, as MONAI defines them. If only one side has the label, the distances are infinite."""

    dice: float
    hausdorff: float
    hausdorff_95: float
    mean_surface_distance: float
    surface_dice: float


class Measures(ABC, Generic[Array]):
    """The public functions are these methods, bound to one library's way to call the native module."""

    @abstractmethod
    def _floats(self, name: str, value: object) -> Array:
        """An input that may have a gradient, in f32 or f64."""

    @abstractmethod
    def _constant(self, name: str, value: object) -> NDArray[Any]:
        """An input that has none."""

    @abstractmethod
    def _run(
        self, function: _native.Function, inputs: Sequence[Array], constants: Sequence[NDArray[Any]], owners: Sequence[int] | None
    ) -> tuple[list[Array], list[Array]]:
        """The results with and without gradients.

        If each input reaches only one result, which has at most one number for each pair of clouds, `owners` names those.
        """

    def chamfer_distance(
        self,
        x: Array,
        y: Array,
        x_lengths: Array | Sequence[int] | None = None,
        y_lengths: Array | Sequence[int] | None = None,
        x_normals: Array | None = None,
        y_normals: Array | None = None,
        weights: Array | Sequence[float] | None = None,
        batch_reduction: Literal["mean", "sum"] | None = "mean",
        point_reduction: Literal["mean", "sum", "max"] | None = "mean",
        norm: int = 2,
        single_directional: bool = False,
        abs_cosine: bool = True,
    ) -> tuple[Any, Any]:
        """The Chamfer distance between batches of clouds, as in `pytorch3d.loss`.

        Args:
            x, y: Clouds of the shapes (B, N, D) and (B, M, D), or PyTorch3D's `Pointclouds`.
            x_lengths, y_lengths: The number of points in each cloud, if they are padded.
            x_normals, y_normals: Normals in the shapes of the clouds, for a second loss.
            weights: A weight for each pair. It has no gradient.
            batch_reduction: None gives a loss for each pair.
            point_reduction: "max" gives the Hausdorff distance. None gives the distance of each point, as a tuple of the
                two directions, and needs `batch_reduction=None`.
            norm: 2 for squared Euclidean distances, or 1 for sums of absolute differences.
            single_directional: Whether only the points of x count.
            abs_cosine: Whether opposite normals count as equal.

        Returns:
            The loss, and that of the normals or None.
        """
        if (x_normals is None) != (y_normals is None) and not any(hasattr(cloud, "points_padded") for cloud in (x, y)):
            raise ValueError("chamfer_distance: both clouds need normals or neither, got them for one")
        if point_reduction is None and batch_reduction is not None:
            raise ValueError(f"chamfer_distance: point_reduction=None needs batch_reduction=None, got {batch_reduction!r}")
        (x, x_lengths, x_normals), (y, y_lengths, y_normals) = _unpack(x, x_lengths, x_normals), _unpack(y, y_lengths, y_normals)
        has_normals = x_normals is not None and y_normals is not None
        inputs: list[Any] = [self._floats("x", x), self._floats("y", y)]
        ensure_batch("chamfer_distance: x", inputs[0].shape)
        if has_normals:
            inputs += self._floats("x_normals", x_normals), self._floats("y_normals", y_normals)
        shares = None if weights is None else self._constant("weights", weights)
        if shares is not None and shares.ndim != 1:
            raise ValueError(f"chamfer_distance: each pair needs one weight, got the shape {shares.shape}")
        function = _native.chamfer(
            [lengths("x_lengths", x_lengths), lengths("y_lengths", y_lengths)],
            has_normals,
            None if shares is None else shares.tolist(),
            batch_reduction,
            point_reduction,
            count("norm", norm),
            single_directional,
            abs_cosine,
        )
        values: list[Any] = self._run(function, inputs, [], None if point_reduction is None else [0, 0, 1, 1])[0]
        if point_reduction is None and not single_directional:
            values = list(zip(values[::2], values[1::2]))
        return values[0], values[1] if has_normals else None

    @overload
    def earth_movers_distance(
        self, x: Array, y: Array, gap: float = ..., *, return_plan: Literal[False] = ..., **options: object
    ) -> Array: ...

    @overload
    def earth_movers_distance(
        self, x: Array, y: Array, gap: float = ..., *, return_plan: Literal[True], **options: object
    ) -> tuple[Array, Any]: ...

    def earth_movers_distance(  # type: ignore[misc]
        self,
        x: Array,
        y: Array,
        gap: float = 0.0,
        *,
        x_lengths: Array | Sequence[int] | None = None,
        y_lengths: Array | Sequence[int] | None = None,
        x_weights: Array | None = None,
        y_weights: Array | None = None,
        cost: Literal["euclidean", "squared", "manhattan"] = "euclidean",
        return_plan: bool = False,
    ) -> Array | tuple[Array, Any]:
        """The least mean distance by which the points of x must move to become those of y, for each pair.

        Args:
            x, y: Clouds of the shapes (B, N, D) and (B, M, D), or one pair without the batch axis.
            gap: The share by which the result may pass the optimum, such as 0.01. With 0 it is exact.
            x_lengths, y_lengths: The number of points in each cloud, if they are padded.
            x_weights, y_weights: The mass of each point. They are scaled to sum to 1 in each cloud, and have no gradient.
            cost: How a distance is measured. No root is taken of the mean.
            return_plan: Whether to give the matching and the bounds too.

        Returns:
            The distances. With `return_plan`, those and a list with each pair's `Plan`, or one `Plan` for one pair.
        """
        sizes = [lengths("x_lengths", x_lengths), lengths("y_lengths", y_lengths)]
        function = _native.emd(sizes, [x_weights is not None, y_weights is not None], gap, cost, return_plan)
        distance, fields = self._transport(function, x, y, x_weights, y_weights)
        if not return_plan:
            return distance
        plans = [Plan(a, b, masses, *bounds.tolist()) for a, b, masses, bounds in zip(*[iter(fields)] * 4)]
        return distance, plans if distance.ndim else plans[0]

    def sinkhorn_divergence(
        self,
        x: Array,
        y: Array,
        blur: float = 0.05,
        *,
        p: int = 2,
        scaling: float = 0.5,
        x_lengths: Array | Sequence[int] | None = None,
        y_lengths: Array | Sequence[int] | None = None,
        x_weights: Array | None = None,
        y_weights: Array | None = None,
        converged: bool = False,
    ) -> Array:
        """The Sinkhorn divergence of each pair, as GeomLoss's `SamplesLoss("sinkhorn")` gives it for that pair.

        Args:
            x, y: Clouds of the shapes (B, N, D) and (B, M, D), or one pair without the batch axis.
            blur: The length below which detail is ignored.
            p: 2 for half the squared distance as the cost, or 1 for the distance.
            scaling: The ratio of one blur to the one before, while annealing.
            x_lengths, y_lengths: The number of points in each cloud, if they are padded.
            x_weights, y_weights: The mass of each point. They are scaled to sum to 1 in each cloud, and have no gradient.
            converged: Whether to iterate until the result is proved to within 1%. GeomLoss only anneals, and has no bound.
        """
        sizes = [lengths("x_lengths", x_lengths), lengths("y_lengths", y_lengths)]
        function = _native.sinkhorn(
            sizes, [x_weights is not None, y_weights is not None], blur, count("p", p), scaling, converged
        )
        return self._transport(function, x, y, x_weights, y_weights)[0]

    def _transport(self, function: _native.Function, x: Array, y: Array, *weights: Array | None) -> tuple[Any, list[Any]]:
        masses = [np.asarray(self._constant("the weights", it), np.float64) for it in weights if it is not None]
        [value], found = self._run(function, [self._floats("x", x), self._floats("y", y)], masses, [0, 0])
        return value, found

    def volume_scores(
        self, prediction: Array, truth: Array, spacing: Sequence[float] | None = None, tolerance: float = 1.0
    ) -> dict[int, Score]:
        """The scores of each label but 0 that the prediction or the truth has.

        Args:
            prediction, truth: A label for each voxel, or for each pixel of an image. They have no batch or channel axis.
            spacing: The size of a voxel along each axis, in the unit of the distances. The default is 1.
            tolerance: How far a surface may be off and still count for `surface_dice`.
        """
        both = [self._constant("prediction", prediction), self._constant("truth", truth)]
        shape = both[0].shape
        if len(shape) not in (2, 3) or both[1].shape != shape:
            raise ValueError(f"volume_scores: the labels must have one shape of 2 or 3 axes, got {shape} and {both[1].shape}")
        sizes = [1.0] * len(shape) if spacing is None else [float(size) for size in spacing]
        if len(sizes) != len(shape) or not all(size > 0 for size in sizes):
            raise ValueError(f"volume_scores: each of the {len(shape)} axes needs a positive spacing, got {sizes}")
        rows: list[Any] = self._run(_native.scores([*sizes, 1.0][:3], tolerance), [], [_labels(it) for it in both], None)[1]
        return {int(row[0]): Score(*row[1:].tolist()) for row in rows}


def _unpack(points: object, sizes: object, normals: object) -> tuple[Any, Any, Any]:
    """The padded points, lengths and normals, also of a `Pointclouds`."""
    if not hasattr(points, "points_padded"):
        return points, sizes, normals
    if sizes is not None or normals is not None:
        raise ValueError("chamfer_distance: a Pointclouds has its own lengths and normals, got others beside it")
    clouds: Any = points
    return clouds.points_padded(), clouds.num_points_per_cloud(), clouds.normals_padded()


def _labels(array: NDArray[Any]) -> NDArray[Any]:
    """Three axes, in a dtype that holds every value."""
    if array.dtype.kind not in "biuf":
        raise TypeError(f"volume_scores: labels must be numbers, got the dtype {array.dtype}")
    dtype = next((dtype for dtype in (np.uint8, np.float32, np.int64) if np.can_cast(array.dtype, dtype)), np.float64)
    return np.asarray(array if array.ndim == 3 else array[..., None], dtype)
