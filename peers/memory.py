#!/usr/bin/env python3
"""Draw the live heap against the step, for Tapeworks and its peers in three everyday loops.

Usage: memory.py CHART.svg          Also prints the growth in bytes a step, as one JSON line per loop, library and way.
       memory.py --torch LOOP WAY   Prints PyTorch's readings alone. The way is `plain` or `cured`.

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
# The Tapeworks loops are the same in both rows.
WAYS = {
    "plain": "Only what the compiler demands: the Tapeworks loops call detach, since they would not compile without it",
    "cured": "With each peer's cure: detach in training, and no_grad, detached params or valid() in validation",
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


def torch_readings(loop: str, is_cured: bool) -> list[int]:
    import torch

    # An optimiser's first use imports much of PyTorch, which is not the loop's memory.
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    before = live_bytes()
    layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(3))
    optimizer = torch.optim.SGD(layers.parameters(), 1e-4)
    losses, total, readings = [], torch.zeros(()), []
    torch.set_grad_enabled(loop == "logged-losses" or not is_cured)
    for _ in range(STEPS):
        loss = layers[1](layers[0](torch.randn(WIDTH, WIDTH)).relu()).square().mean()
        if loop == "logged-losses":
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach() if is_cured else loss)
        elif loop == "validation-total":
            total += loss
        del loss
        readings.append(live_bytes() - before)
    return readings


def readings(loop: str, library: str, way: str) -> list[int]:
    peers, cargo = Path(__file__).resolve().parent, ["cargo", "run", "--quiet", "--release"]
    folder, command = {
        "Tapeworks": (peers.parent, [*cargo, "--package=tapeworks-autograd", "--example=heap_by_step", "--", loop]),
        "PyTorch": (peers, [sys.executable, "memory.py", "--torch", loop, way]),
    }.get(library, (peers / "rust", [*cargo, "--", "leaks", loop, library, way]))
    output = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
    return list(json.loads(output.stdout)["heap_bytes"])


def draw(chart: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False})
    figure = plt.figure(figsize=(10, 5.6), layout="constrained")
    rows = [(row, row.subplots(1, len(LOOPS), sharey=True)) for row in figure.subfigures(len(WAYS), squeeze=False).flat]
    for (row, panels), (way, heading) in zip(rows, WAYS.items()):
        row.suptitle(heading, x=0.01, ha="left", weight="bold", size=10)
        for panel, (loop, title) in zip(panels, LOOPS.items()):
            for library, (colour, dashes, width) in STYLES.items():
                heap = readings(loop, library, way)
                growth = round((heap[-1] - heap[WARM_UP - 1]) / (len(heap) - WARM_UP))
                print(json.dumps({"loop": loop, "library": library, "way": way, "growth_bytes_per_step": growth}), flush=True)
                mebibytes = [size / 2**20 for size in heap]
                panel.plot(range(1, len(heap) + 1), mebibytes, dashes, color=colour, linewidth=width, label=library)
            panel.set(title=title, xlabel="Step")
        panels[0].set(ylabel="Live heap in MiB", ylim=rows[0][1][0].get_ylim())
    rows[-1][1][-1].legend(frameon=False, loc="upper left")
    figure.savefig(chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--torch", loop, way] if loop in LOOPS and way in WAYS:
            print(json.dumps({"heap_bytes": torch_readings(loop, way == "cured")}))
        case [chart] if chart.endswith(".svg"):
            draw(chart)
        case _:
            sys.exit(__doc__)
