"""Draw the chart of speed against the peers, from what ``measure.py --save`` wrote here."""

import argparse
import ast
import json
import platform
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
from llvmlite.binding import get_host_cpu_name

PEERS = {"sklearn": ("scikit-learn", "#d9822b"), "onedal": ("Intel oneDAL", "#2b6cb0")}


def _describe(label):
    rows, n, n_components, family = ast.literal_eval(label)
    width = rows.removeprefix("overlapping")
    return f"{n:,} × {width}, K = {n_components}" + ("" if family == "full" else f", {family}")


def _speedups(saved, peer):
    name = f"iteration.TenShapes.track_time_over_{peer}"
    return {key.removeprefix(name): 1 / ratio for key, ratio in saved.items() if name in key}


def draw(saved):
    found = {peer: values for peer in PEERS if (values := _speedups(saved, peer))}
    if not found:
        raise SystemExit("The file has no ratios from iteration.TenShapes.")
    figure, axes = plt.subplots(
        1, len(found), figsize=(8, 3.4), sharey=True, squeeze=False, layout="constrained"
    )
    for ax, (peer, speedups) in zip(axes[0], found.items()):
        (title, colour), values = PEERS[peer], list(speedups.values())
        bars = ax.barh([_describe(label) for label in speedups], values, color=colour)
        ax.bar_label(bars, [f"{v:.{int(v < 20)}f}×" for v in values], padding=3, fontsize=9)
        ax.axvline(1, color="black", linewidth=0.8)
        ax.set_title(f"than {title} (geometric mean {np.exp(np.log(values).mean()):.1f}×)", size=10)
        ax.set(xticks=[], xlim=(0, 1.15 * max(values)))
        ax.tick_params(length=0, labelsize=9)
        ax.spines[:].set_visible(False)
    axes[0, 0].invert_yaxis()
    figure.suptitle("How many times faster fastmix runs one EM iteration")
    machine = f"{joblib.cpu_count()} cores, {platform.machine()} ({get_host_cpu_name()})"
    figure.supxlabel(f"float64, overlapping clusters; {machine}", size=8, color="gray")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    draw(json.loads(options.results.read_text())).savefig(options.picture, dpi=110)
