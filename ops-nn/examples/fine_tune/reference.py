"""Writes `features.json`: the class token and mean patch token that transformers' facebook/dinov2-small gives for an image."""

import json
from pathlib import Path

import torch
from transformers import Dinov2Model


def main() -> None:
    image = (torch.arange(3 * 224 * 182).square() % 509 / 128 - 2).view(1, 3, 224, 182)
    with torch.no_grad():
        tokens = Dinov2Model.from_pretrained("facebook/dinov2-small")(image).last_hidden_state[0]
    features = torch.cat([tokens[0], tokens[1:].mean(0)])
    Path(__file__).with_name("features.json").write_text(json.dumps([round(x, 6) for x in features.tolist()]) + "\n")


if __name__ == "__main__":
    main()
