"""Draws the cost of a spawn against the parent's descriptors, and against its memory."""

import matplotlib
from matplotlib.figure import Figure

CHARTS = {
    "many_descriptors": ("descriptors.svg", "open descriptors in the parent", "16 at a time"),
    "large_parent": ("memory.svg", "resident memory of the parent, MiB", "one at a time"),
}
LABELS = {
    "reserved": "aiochild, after reserve_descriptors()",
    "with cwd and PATH": "aiochild, with cwd and PATH",
}


def draw(comparison, found, folder):
    file_name, across, width = CHARTS[comparison]
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(name for name, _ in found):
        points = [(size, figures["µs"]) for (who, size), figures in found.items() if who == name]
        label = LABELS.get(name, name)
        style = "-o" if label.startswith("aiochild") else "--."
        axes.plot(*zip(*points, strict=True), style, label=label)
    axes.set(xlabel=across, ylabel=f"µs per child, {width}")
    if comparison == "large_parent":
        axes.set_yscale("log")
    else:
        axes.set_ylim(0)
    axes.grid(alpha=0.3)
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "aiochild"}):
        figure.savefig(folder / file_name, metadata={"Date": None})
