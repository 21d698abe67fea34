"""The values and gradients of PyTorch3D, POT, GeomLoss, robust_loss_pytorch and SciPy, from the crates' reference files."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tapeworks
import tapeworks.torch as tw
import torch
from safetensors import safe_open
from torch import Tensor

ROOT = Path(__file__).parents[2]
CLOUDS, ROBUST = ROOT / "ops-pointcloud/tests/fixtures/reference", ROOT / "losses-adaptive/tests/fixtures"
Case = tuple[dict[str, Tensor], dict[str, Any]]


def read(path: Path) -> Case:
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata()


def cases(name: str) -> Iterator[Case]:
    """The tensors of each case beside those that all share, and its options."""
    tensors, metadata = read(CLOUDS / f"{name}.safetensors")
    for case in json.loads(metadata["cases"]):
        own = {key.removeprefix(f"{case}."): value.clone() for key, value in tensors.items()}
        yield own, json.loads(metadata.get(case, "{}"))


def close(got: Tensor | None, want: Tensor, tolerance: float = 1e-9) -> None:
    assert got is not None
    torch.testing.assert_close(got, want, rtol=0, atol=tolerance * max(1.0, want.abs().max().item()))


@pytest.mark.parametrize("name", ["chamfer_norm1", "chamfer_norm2", "chamfer_normals", "chamfer_d2"])
def test_chamfer(name: str) -> None:
    for case, options in cases(name):
        given = {"lengths": ["x_lengths", "y_lengths"], "weights": ["weights"], "normals": ["x_normals", "y_normals"]}
        options |= {key: case[key] for group, keys in given.items() if options.pop(group) for key in keys}
        inputs = [key for key in ["x", "y", "x_normals", "y_normals"] if f"grad_{key}" in case]
        leaves = [case[key].requires_grad_() for key in inputs]
        outputs: dict[str, Tensor] = {}
        for kind, loss in zip(["loss", "normal_loss"], tw.chamfer_distance(case["x"], case["y"], **options)):
            if isinstance(loss, tuple):
                outputs |= {f"{kind}_x": loss[0], f"{kind}_y": loss[1]}
            elif loss is not None:
                outputs[kind if options["point_reduction"] else f"{kind}_x"] = loss
        assert set(outputs) == {key for key in case if key.startswith(("loss", "normal_loss"))}
        for key, output in outputs.items():
            close(output, case[key])
        for key, gradient in zip(inputs, torch.autograd.grad([output.sum() for output in outputs.values()], leaves)):
            close(gradient, case[f"grad_{key}"])


@pytest.mark.parametrize("norm", [1, 2])
def test_knn_pads_with_zeros(norm: int) -> None:
    for case, _ in cases("knn"):
        x, y, indices = case["x"].requires_grad_(), case["y"].requires_grad_(), case[f"norm{norm}.idx"]
        found = tw.knn_points(x, y, case["x_lengths"], case["y_lengths"], norm, K=5, return_nn=True)
        assert torch.equal(found.idx, indices.clamp(min=0))
        close(found.dists, case[f"norm{norm}.dist"])
        assert found.knn is not None
        close((found.knn - x[:, :, None]).abs().pow(norm).sum(-1)[indices >= 0], found.dists[indices >= 0])
        assert not found.knn.movedim(2, 1)[torch.arange(5) >= case["y_lengths"][:, None]].any()
        found.dists.backward(case["up"])
        close(x.grad, case[f"norm{norm}.grad_x"])
        close(y.grad, case[f"norm{norm}.grad_y"])


def test_ball_query_and_farthest_points_pad_with_minus_one() -> None:
    for case, _ in cases("ball_query"):
        found = tw.ball_query(case["x"], case["y"], case["x_lengths"], case["y_lengths"], K=5, radius=case["radius"].item())
        assert torch.equal(found.idx, case["idx"])
        close(found.dists, case["dist"])
        assert found.knn is not None and not found.knn[found.idx < 0].any()
    for case, _ in cases("fps"):
        points, indices = tw.sample_farthest_points(case["x"], case["lengths"], case["k"])
        assert torch.equal(indices, case["idx"])
        close(points, torch.stack([x[i] * (i >= 0)[:, None] for x, i in zip(case["x"].nan_to_num(), indices)]))


def test_emd() -> None:
    for case, _ in cases("emd_equal"):
        x, want = case["x"].requires_grad_(), case["euclidean.value"]
        distance, plan = tw.earth_movers_distance(x, case["y"], return_plan=True)
        close(distance, want)
        close((x - case["y"][plan.y_indices]).norm(dim=1).mean(), want)
        if "euclidean.grad_x" in case:
            close(torch.autograd.grad(distance, x)[0], case["euclidean.grad_x"])
        close(tw.earth_movers_distance(x, case["y"], cost="squared"), case["sqeuclidean.value"])
        _, [rough] = tapeworks.earth_movers_distance(x.detach().numpy()[None], case["y"].numpy()[None], 0.05, return_plan=True)
        assert 0.95 * rough.upper - 1e-12 <= rough.lower <= want + 1e-9 and want - 1e-9 <= rough.upper


def test_sinkhorn() -> None:
    annealed = [(case, options) for case, options in cases("sinkhorn") if "geomloss_value" in case and options["p"] == 2]
    assert len(annealed) >= 5
    for case, options in annealed:
        x = case["x"].requires_grad_()
        options |= {"x_weights": case["a"], "y_weights": case["b"]}
        value = tw.sinkhorn_divergence(x, case["y"], **options)
        close(value, case["geomloss_value"], 1e-7)
        close(torch.autograd.grad(value, x)[0], case["geomloss_grad_x"], 1e-7)
        converged = tw.sinkhorn_divergence(x, case["y"], converged=True, **options)
        assert converged.item() == pytest.approx(case["value"].item(), rel=0.01, abs=1e-5)


@pytest.mark.parametrize("path", sorted(ROBUST.glob("[aisv]*.safetensors")), ids=lambda path: path.stem)
def test_adaptive_losses_load_the_peers_state(path: Path) -> None:
    case, metadata = read(path)
    kind, is_t, size = metadata.pop("kind"), metadata.pop("family") == "students_t", case["x"].shape[1:]
    options = {key: json.loads(value) if value[0].isdigit() else value for key, value in metadata.items()}
    loss: Any
    if kind == "adaptive":
        loss = (tw.StudentsTLossFunction if is_t else tw.AdaptiveLossFunction)(size[0], np.float64, "cpu", **options)
    else:
        family = tw.AdaptiveImageLossFunction if kind == "image" else tw.AdaptiveVolumeLossFunction
        loss = family(size, np.float64, "cpu", use_students_t=is_t, **options)
    prefix = "" if kind == "adaptive" else "adaptive_lossfun."
    state = {prefix + key: case[key].reshape(1, -1) for key in ["latent_alpha", "log_df", "latent_scale"] if key in case}
    if "init" in path.stem:
        torch.testing.assert_close(dict(loss.state_dict()), state)
    loss.load_state_dict(state)
    for key in ["df" if is_t else "alpha", "scale"]:
        close(getattr(loss, key)().reshape(size), case[key])

    x = case["x"].requires_grad_()
    close(loss.mean(x), case["loss"].mean(), 1e-8)
    values = loss.lossfun(x)
    close(values, case["loss"], 1e-8)
    values.backward(case["upstream"])
    close(x.grad, case["grad_x"], 1e-8)
    for name, latent in loss.named_parameters():
        close(latent.grad.reshape(size), case["grad_" + name.removeprefix(prefix)], 1e-7)


def test_lossfun() -> None:
    case, _ = read(ROBUST / "general.safetensors")
    torch.testing.assert_close(tw.lossfun(case["x"], case["alpha"], case["scale"]), case["loss"], rtol=1e-9, atol=1e-300)
    close(tw.lossfun(torch.tensor([3.0]), 0, 0.5), torch.tensor([math.log(19)]), 1e-6)


def test_dct() -> None:
    case, _ = read(ROBUST / "dct_3d.safetensors")
    close(tw.dct(case["5x11x7.x"]), case["5x11x7.dct2"])
    close(tw.inverse_dct(tw.inverse_dct(case["5x11x7.x"], -1), (0, 1)), case["5x11x7.dct3"])


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.uint64, np.float32])
def test_scores_of_a_shifted_box(dtype: type) -> None:
    truth: Any = np.zeros((12, 8, 8), dtype)
    truth[2:8, 2:6, 2:6] = 1
    prediction = np.roll(truth, 2, 0)
    scores = tapeworks.volume_scores(prediction, truth, spacing=(1.5, 1, 1), tolerance=3)
    assert list(scores) == [1]
    assert (scores[1].dice, scores[1].hausdorff, scores[1].surface_dice) == pytest.approx((2 / 3, 3, 1))
    assert tw.volume_scores(torch.tensor(prediction > 0), torch.tensor(truth > 0), (1.5, 1, 1), 3) == scores
    assert tapeworks.volume_scores(prediction[:, 3], truth[:, 3])[1].hausdorff == 2
