#!/usr/bin/env python3
"""Draw the live heap against the step, for Tapeworks and its peers in three everyday loops.

Usage: memory.py CHART.svg     Also prints the growth in bytes a step, as one JSON line per loop and library.
       memory.py --torch LOOP  Prints PyTorch's readings alone.

The model and the loops are those of `rust/src/leaks.rs`. Each runs in a process of its own. The Rust libraries are read
through a counting allocator, and PyTorch through glibc's count, less what it held before the model was made.
"""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

WIDTH = 256
STEPS = 200
WARM_UP = 20
LOOPS = {
    "logged-losses": "Training, losses kept in a list",
    "validation-total": "Validation, losses added up",
    "validation-dropped": "Validation, losses dropped",
}
# Colour, dashes and width. Level lines lie on top of each other, so each is narrower than the one below it.
STYLES = {
    "Tapeworks": ("#0072b2", "-", 5.0),
    "PyTorch": ("#e69f00", "-", 2.0),
    "candle": ("#cc79a7", "--", 2.0),
    "burn": ("#000000", ":", 2.0),
}


class MallocInfo(ctypes.Structure):
    NAMES = ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost")
    _fields_ = [(name, ctypes.c_size_t) for name in NAMES]


def live_bytes() -> int:
    mallinfo = ctypes.CDLL("libc.so.6").mallinfo2
    mallinfo.restype = MallocInfo
    info = mallinfo()
    return int(info.uordblks + info.hblkhd)


def torch_readings(loop: str) -> list[int]:
    import torch

    # An optimiser's first use imports much of PyTorch, which is not the loop's memory.
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    before = live_bytes()
    layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(3))
    optimizer = torch.optim.SGD(layers.parameters(), 1e-4)
    losses, total, readings = [], torch.zeros(()), []
    for _ in range(STEPS):
        loss = layers[1](layers[0](torch.randn(WIDTH, WIDTH)).relu()).square().mean()
        if loop == "logged-losses":
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss)
        elif loop == "validation-total":
            total += loss
        del loss
        readings.append(live_bytes() - before)
    return readings


def readings(loop: str, library: str) -> list[int]:
    peers, cargo = Path(__file__).resolve().parent, ["cargo", "run", "--quiet", "--release"]
    folder, command = {
        "Tapeworks": (peers.parent, [*cargo, "--package=tapeworks-autograd", "--example=heap_by_step", "--", loop]),
        "PyTorch": (peers, [sys.executable, "memory.py", "--torch", loop]),
    }.get(library, (peers / "rust", [*cargo, "--", "leaks", loop, library]))
    output = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
    return list(json.loads(output.stdout)["heap_bytes"])


def draw(chart: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False})
    figure, panels = plt.subplots(1, len(LOOPS), figsize=(10, 3.2), sharey=True, layout="constrained")
    for panel, (loop, title) in zip(panels, LOOPS.items()):
        for library, (colour, dashes, width) in STYLES.items():
            heap = readings(loop, library)
            growth = (heap[-1] - heap[WARM_UP - 1]) / (len(heap) - WARM_UP)
            print(json.dumps({"loop": loop, "library": library, "growth_bytes_per_step": round(growth)}), flush=True)
            mebibytes = [size / 2**20 for size in heap]
            panel.plot(range(1, len(heap) + 1), mebibytes, dashes, color=colour, linewidth=width, label=library)
        panel.set(title=title, xlabel="Step")
    panels[0].set_ylabel("Live heap in MiB")
    panels[-1].legend(frameon=False, loc="upper left")
    figure.savefig(chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--torch", loop] if loop in LOOPS:
            print(json.dumps({"heap_bytes": torch_readings(loop)}))
        case [chart] if chart.endswith(".svg"):
            draw(chart)
        case _:
            sys.exit(__doc__)
