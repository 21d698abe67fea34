"""Load what `resnet --export FOLDER` wrote into timm's ResNet-18, strictly, and compare the logits.

It needs `pip install timm`.
"""

import argparse
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file

TOLERANCE = 1e-4


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder

    model = timm.create_model("resnet18").eval()
    model.load_state_dict(load_file(folder / "model.safetensors"), strict=True)
    sample = load_file(folder / "sample.safetensors")
    with torch.no_grad():
        error = float((model(sample["images"]) - sample["logits"]).abs().max())
    print(f"loaded strictly; the logits differ by {error:.1e}, and {TOLERANCE:.0e} is allowed")
    return 0 if error <= TOLERANCE else 1


if __name__ == "__main__":
    raise SystemExit(main())
