"""What PyTorch users expect of any function."""

import copy
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import tapeworks
import tapeworks.torch as tw
import torch
from torch import Tensor

Loss = Callable[[Tensor, Tensor], Any]


def adaptive(method: str, make: Callable[[torch.dtype], Any], shape: tuple[int, ...]) -> Loss:
    """A loss of x whose latents come from y."""

    def loss(x: Tensor, y: Tensor) -> Tensor:
        module = make(torch.promote_types(x.dtype, torch.float32))
        module.forward = getattr(module, method)
        latents = {name: y[index].reshape(1, -1) for index, (name, _) in enumerate(module.named_parameters())}
        return torch.func.functional_call(module, latents, x.reshape(-1, *shape))

    return loss


# Each takes two batches of the shape (2, 6, 3).
LOSSES: dict[str, Loss] = {
    "chamfer": lambda x, y: tw.chamfer_distance(x, y, [6, 4], weights=[1, 3])[0],
    "chamfer of each pair": lambda x, y: tw.chamfer_distance(x, y, batch_reduction=None, point_reduction="max")[0],
    "chamfer of each point": lambda x, y: tw.chamfer_distance(x, y, batch_reduction=None, point_reduction=None)[0][1],
    "normals": lambda x, y: tw.chamfer_distance(x, y, x_normals=y, y_normals=x)[1],
    "knn": lambda x, y: tw.knn_points(x, y, [6, 3], [2, 6], K=3).dists,
    "ball": lambda x, y: tw.ball_query(x, y, K=3, radius=0.7).dists,
    "emd": lambda x, y: tw.earth_movers_distance(x, y, y_lengths=[6, 4]),
    "sinkhorn": lambda x, y: tw.sinkhorn_divergence(x, y, 2.0, converged=True),
    "lossfun": lambda x, y: tw.lossfun(x, y[0], y[1, 0] + 1),
    "adaptive": adaptive("lossfun", lambda dtype: tw.AdaptiveLossFunction(18, dtype), (18,)),
    "image": adaptive("mean", lambda dtype: tw.AdaptiveImageLossFunction((3, 2, 3), dtype, wavelet_num_levels=1), (3, 2, 3)),
    "volume": adaptive("mean", lambda dtype: tw.AdaptiveVolumeLossFunction((1, 3, 2, 3), dtype, None, True), (1, 3, 2, 3)),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def inputs(dtype: torch.dtype = torch.float64) -> list[Tensor]:
    torch.manual_seed(0)
    return [torch.rand(2, 6, 3).to(dtype).requires_grad_() for _ in range(2)]


def results(loss: Loss, x: Tensor, y: Tensor) -> list[Tensor]:
    value = loss(x, y)
    return [value, *torch.autograd.grad(value.sum(), [x, y])]


@each_loss
def test_gradcheck(loss: Loss) -> None:
    assert torch.autograd.gradcheck(loss, tuple(inputs()))


def test_gathered_points_and_the_dct_have_derivatives_of_any_order() -> None:
    functions: list[Loss] = [
        lambda x, y: tw.dct(x * y, (0, 2)),
        lambda x, y: tw.sample_farthest_points(x * y, [6, 2], 3)[0],
        lambda x, y: tw.knn_points(x, x * y, K=2, return_nn=True).knn,
    ]
    for function in functions:
        assert torch.autograd.gradcheck(function, tuple(inputs())) and torch.autograd.gradgradcheck(function, tuple(inputs()))


@each_loss
def test_a_second_derivative_is_an_error(loss: Loss) -> None:
    x, y = inputs()
    [gradient] = torch.autograd.grad(loss(x, y).sum(), x, create_graph=True)
    with pytest.raises(tw.SecondDerivativeError, match="no second derivative"):
        torch.autograd.grad((gradient * x).sum(), x)


@each_loss
def test_inputs_are_not_written_and_may_have_any_strides(loss: Loss) -> None:
    x, y = inputs(torch.float32)
    want = results(loss, x, y)
    assert all(torch.equal(now, before) for now, before in zip([x, y], inputs(torch.float32)))
    strided = [x.detach().mT.contiguous().mT, y.detach().repeat_interleave(2, 1)[:, ::2]]
    torch.testing.assert_close(results(loss, *(it.requires_grad_() for it in strided)), want, rtol=0, atol=0)


@each_loss
def test_a_result_may_be_changed_and_a_graph_run_twice(loss: Loss) -> None:
    x, y = inputs()
    want = results(loss, x, y)[1]
    total = loss(x, y).mul_(1).sum()
    for _ in range(3):
        total.backward(retain_graph=True)
    torch.testing.assert_close(x.grad, 3 * want)


@each_loss
def test_half_precision_is_widened(loss: Loss) -> None:
    x, y = inputs(torch.bfloat16)
    with torch.autocast("cpu"):
        value, by_x, _ = results(loss, x, y)
    assert (value.dtype, by_x.dtype) == (torch.float32, torch.bfloat16)
    torch.testing.assert_close(value, loss(x.float(), y.float()), rtol=1e-2, atol=1e-2)


def test_inside_torch_compile() -> None:
    robust = tw.AdaptiveLossFunction(3, torch.float64)

    def step(x: Tensor, y: Tensor) -> Tensor:
        clouds = sum(LOSSES[name](x.sin(), y).sum() for name in ["chamfer", "knn", "emd", "sinkhorn"])
        return clouds + robust.lossfun(tw.dct(x - y)[0]).mean()

    torch.testing.assert_close(results(torch.compile(step, backend="aot_eager"), *inputs()), results(step, *inputs()))


def test_a_pair_that_is_not_finite_gives_nan() -> None:
    x, y = inputs()
    with torch.no_grad():
        y[1, 2, 0] = torch.nan
    for loss in [LOSSES["knn"], LOSSES["emd"], LOSSES["chamfer of each pair"]]:
        assert all(it[0].isfinite().all() and it[1].isnan().any() for it in results(loss, x, y))


def test_a_random_start_follows_torchs_seed() -> None:
    def starts(seed: int) -> list[int]:
        torch.manual_seed(seed)
        return tw.sample_farthest_points(torch.rand(8, 100, 3), K=2, random_start_point=True)[1][:, 0].tolist()

    assert starts(0) == starts(0) != starts(1)


def test_a_loss_can_be_copied_pickled_and_cast() -> None:
    loss, x = tw.AdaptiveImageLossFunction((4, 4, 3), np.float32, "cpu", representation="DCT"), torch.rand(2, 4, 4, 3)
    for other in [copy.deepcopy(loss), pickle.loads(pickle.dumps(loss))]:
        torch.testing.assert_close(other.double().lossfun(x.double()).float(), loss.lossfun(x))


def test_numpy_arrays_in_any_form() -> None:
    x, y = (it.detach().numpy() for it in inputs())
    want = tw.chamfer_distance(inputs()[0], inputs()[1])[0].item()
    unaligned = np.frombuffer(b"." + x.tobytes(), offset=1).reshape(x.shape)
    forms: list[Any] = [x, x[:, ::-1], np.asfortranarray(x), x.astype(">f8"), unaligned, x.tolist()]
    for form in forms:
        assert tapeworks.chamfer_distance(form, y) == (pytest.approx(want), None)
    assert tapeworks.earth_movers_distance(np.array([[0], [10]]), np.array([[7], [1]])) == 2


X = torch.rand(2, 6, 3)
MISTAKES: list[tuple[type[Exception], str, Callable[..., Any], list[Any], dict[str, Any]]] = [
    (ValueError, "agree in batch size", tw.chamfer_distance, [X, X[:1]], {}),
    (ValueError, r"got \(6, 3\)", tw.chamfer_distance, [X[0], X[0]], {}),
    (ValueError, "got 7", tw.chamfer_distance, [X, X, [7, 1]], {}),
    (ValueError, "x_lengths .* got -1", tw.chamfer_distance, [X, X, torch.tensor([-1, 1])], {}),
    (ValueError, 'point_reduction .* got "median"', tw.chamfer_distance, [X, X], {"point_reduction": "median"}),
    (ValueError, "needs batch_reduction=None", tw.chamfer_distance, [X, X], {"point_reduction": None}),
    (ValueError, "norm .* got 3", tw.chamfer_distance, [X, X], {"norm": 3}),
    (ValueError, "normals or neither", tw.chamfer_distance, [X, X], {"x_normals": X}),
    (ValueError, "no gradient", tw.chamfer_distance, [X, X], {"weights": torch.ones(2, requires_grad=True)}),
    (ValueError, "one device", tw.chamfer_distance, [X, X.to("meta")], {}),
    (TypeError, "dtypes must be equal", tw.chamfer_distance, [X, X.double()], {}),
    (TypeError, "floats, got torch.int64", tw.earth_movers_distance, [X.long(), X], {}),
    (TypeError, "tensor, got ndarray", tw.sinkhorn_divergence, [X.numpy(), X], {}),
    (TypeError, "reach", tw.sinkhorn_divergence, [X, X], {"reach": 1.0}),
    (ValueError, "blur", tw.sinkhorn_divergence, [X, X, 0.0], {}),
    (ValueError, "between 0 and 1", tw.earth_movers_distance, [X, X, -1.0], {}),
    (ValueError, "is empty", tw.earth_movers_distance, [X[:, :0], X], {}),
    (ValueError, "version", tw.knn_points, [X, X], {"version": 2}),
    (TypeError, "K must be a whole number", tw.knn_points, [X, X], {"K": 1.5}),
    (MemoryError, "knn", tw.knn_points, [X, X], {"K": 2**36}),
    (ValueError, "only the exact form", tw.lossfun, [X, 1.0, 1.0, True], {}),
    (ValueError, "scale must be positive", tw.lossfun, [X, 1.0, 0.0], {}),
    (ValueError, "bounds of alpha", tw.AdaptiveLossFunction, [3], {"alpha_lo": 2.0, "alpha_hi": 1.0}),
    (TypeError, "float_dtype", tw.AdaptiveLossFunction, [3, np.int32], {}),
    (TypeError, "float_dtype", tw.AdaptiveLossFunction(3).lossfun, [X[0].double()], {}),
    (ValueError, r"\[any, 4\]", tw.AdaptiveLossFunction(4).lossfun, [X[0]], {}),
    (ValueError, "wavelet levels", tw.AdaptiveImageLossFunction, [(4, 4, 3)], {}),
    (ValueError, "whole numbers", tw.volume_scores, [X, X], {}),
]


@pytest.mark.parametrize("kind, message, function, arguments, options", MISTAKES, ids=[row[1] for row in MISTAKES])
def test_mistakes(
    kind: type[Exception], message: str, function: Callable[..., object], arguments: list[Any], options: dict[str, Any]
) -> None:
    with pytest.raises(kind, match=message):
        function(*arguments, **options)
