"""Warping, resampling, augmentation, the Dice loss and the Hausdorff distance."""

from types import ModuleType

import numpy as np
import torch
import torch.nn.functional as F
from peer import Array, Peer, Peers, Workload, on_gpu

PATCH = (128, 128, 128)


def import_monai() -> ModuleType:
    torch.jit.interface = lambda c: c  # MONAI does not import without this.
    import monai

    return monai


def warp(x: np.ndarray, field: np.ndarray, upstream: np.ndarray, watches_image: bool = True) -> Peers:
    """The grid of the voxels' own places is made once, outside the step."""
    image, steps = torch.tensor(x, requires_grad=watches_image), torch.tensor(field, requires_grad=True)
    own = F.affine_grid(torch.eye(3, 4)[None], list(x.shape), align_corners=True)
    scales, cotangent = 2 / (torch.tensor(x.shape[:1:-1]) - 1), torch.tensor(upstream)

    def step() -> list[Array]:
        y = F.grid_sample(image, torch.addcmul(own, steps.movedim(1, -1).flip(-1), scales), align_corners=True)
        return [y, *torch.autograd.grad(y, [steps, image][: 1 + watches_image], cotangent)]

    # Rounding takes a few places into the next cell, where the slope is another.
    yield Peer("torch", step, 1e-2)


def dice(logits: np.ndarray, labels: np.ndarray) -> Peers:
    x, classes = torch.tensor(logits, requires_grad=True), torch.tensor(labels)[:, None]
    loss = import_monai().losses.DiceCELoss(softmax=True, to_onehot_y=True)
    compiled = torch.compile(loss, dynamic=False)
    yield Peer("monai", lambda: [y := loss(x, classes), *torch.autograd.grad(y, x)])
    yield Peer("monai under torch.compile", lambda: [y := compiled(x, classes), *torch.autograd.grad(y, x)], compiles=True)


def resample(x: np.ndarray, spacing: np.ndarray) -> Peers:
    if on_gpu():
        return
    import SimpleITK as sitk

    monai, image = import_monai(), sitk.GetImageFromArray(x[0])
    image.SetSpacing(spacing[::-1])
    sides = [round((side - 1) * size + 1) for side, size in zip(image.GetSize(), image.GetSpacing())]

    class Resampled:
        """Gives its voxels only when they are compared, so that no copy is timed."""

        def __init__(self) -> None:
            self.image = sitk.Resample(image, sides, interpolator=sitk.sitkLinear, outputSpacing=(1.0, 1.0, 1.0))

        def __array__(self, dtype: type, copy: bool | None = None) -> np.ndarray:
            return sitk.GetArrayFromImage(self.image).astype(dtype)

    yield Peer("SimpleITK", lambda: [Resampled()])
    scan = monai.data.MetaTensor(torch.tensor(x), affine=torch.tensor(np.diag([*spacing, 1])))
    yield Peer("monai", lambda: [monai.transforms.Spacing((1, 1, 1), dtype=torch.float32)(scan)])


def augment(x: np.ndarray, labels: np.ndarray, affine: np.ndarray) -> Peers:
    """MONAI's map runs from the middle of the patch to that of the scan."""
    matrix = np.vstack([affine, [0, 0, 0, 1]])
    matrix[:3, 3] += affine[:, :3] @ (np.subtract(PATCH, 1) / 2) - np.subtract(labels.shape, 1) / 2
    transform = import_monai().transforms.Affine(affine=matrix, spatial_size=PATCH, padding_mode="zeros", image_only=True)
    scan, classes = torch.tensor(x), torch.tensor(labels)[None]
    # Rounding gives a few voxels their neighbour's label.
    yield Peer("monai", lambda: [transform(scan), transform(classes, mode="nearest")], 1e-2)


def augment_elastic(x: np.ndarray, labels: np.ndarray, _: np.ndarray) -> Peers:
    """Its random field is of another kind, so the results cannot be compared."""
    keys, options = ["image", "label"], {"rotate_range": [0.3] * 3, "scale_range": [0.2] * 3, "mode": ["bilinear", "nearest"]}
    transform = import_monai().transforms.Rand3DElasticd(keys, (5, 7), (50, 150), PATCH, prob=1, **options)
    subject = {"image": torch.tensor(x), "label": torch.tensor(labels)[None]}
    yield Peer("monai, another field", lambda: [transform(subject)["image"]], np.inf)


def hausdorff(prediction: np.ndarray, truth: np.ndarray) -> Peers:
    masks = [torch.tensor(np.stack([labels == 1, labels == 2]))[None] for labels in [prediction, truth]]
    distance = import_monai().metrics.compute_hausdorff_distance
    yield Peer("monai", lambda: [distance(*masks, include_background=True, percentile=95)])


WORKLOADS: dict[str, Workload] = {
    "warp": warp,
    "warp-field": lambda x, field, upstream: warp(x, field, upstream, watches_image=False),
    "dice": dice,
    "resample": resample,
    "augment": augment,
    "augment-elastic": augment_elastic,
    "hausdorff": hausdorff,
}
