"""Tapeworks' losses as PyTorch functions, with the names of PyTorch3D and robust_loss_pytorch.

They compute on the CPU. A tensor on another device is copied to the host, and the result goes back to that device.
"""

from .._measures import Plan, Score
from ._adaptive import (
    AdaptiveImageLossFunction,
    AdaptiveLossFunction,
    AdaptiveVolumeLossFunction,
    StudentsTLossFunction,
    dct,
    inverse_dct,
    lossfun,
)
from ._autograd import OfTensors, SecondDerivativeError, opaque
from ._neighbours import Neighbours, ball_query, knn_gather, knn_points, sample_farthest_points

__all__ = [
    "AdaptiveImageLossFunction",
    "AdaptiveLossFunction",
    "AdaptiveVolumeLossFunction",
    "Neighbours",
    "Plan",
    "Score",
    "SecondDerivativeError",
    "StudentsTLossFunction",
    "ball_query",
    "chamfer_distance",
    "dct",
    "earth_movers_distance",
    "inverse_dct",
    "knn_gather",
    "knn_points",
    "lossfun",
    "sample_farthest_points",
    "sinkhorn_divergence",
    "volume_scores",
]

_measures = OfTensors()
chamfer_distance = opaque(_measures.chamfer_distance)
earth_movers_distance = opaque(_measures.earth_movers_distance)
sinkhorn_divergence = opaque(_measures.sinkhorn_divergence)
volume_scores = opaque(_measures.volume_scores)
