"""Distances between point clouds and scores of segmentations, for NumPy arrays. `tapeworks.torch` has them with gradients."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._measures import Measures, Plan, Score
from ._native import Function, empty_cache

__all__ = ["Plan", "Score", "chamfer_distance", "earth_movers_distance", "empty_cache", "sinkhorn_divergence", "volume_scores"]
__version__ = version("tapeworks")


class _OfArrays(Measures[NDArray[Any]]):
    def _floats(self, name: str, value: object) -> NDArray[Any]:
        array = np.asarray(value)
        if array.dtype.kind not in "fiu":
            raise TypeError(f"{name} must hold real numbers, got the dtype {array.dtype}")
        return np.asarray(array, np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64)

    def _constant(self, name: str, value: object) -> NDArray[Any]:
        return np.asarray(value)

    def _run(
        self, function: Function, inputs: Sequence[Any], constants: Sequence[NDArray[Any]], owners: Sequence[int] | None
    ) -> tuple[list[Any], list[Any]]:
        values, found, _ = function.run([*inputs, *constants], [], None, None)
        return [value[()] for value in values], found


_measures = _OfArrays()
chamfer_distance = _measures.chamfer_distance
earth_movers_distance = _measures.earth_movers_distance
sinkhorn_divergence = _measures.sinkhorn_divergence
volume_scores = _measures.volume_scores
