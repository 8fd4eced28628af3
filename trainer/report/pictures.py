"""The plots and pictures in a run's report."""

import io
import math
from collections.abc import Sequence
from itertools import cycle, dropwhile

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, PercentFormatter
from PIL import Image

from kcnn.trainer.auto.picking import RaceScore
from kcnn.trainer.loop.steps import Position
from kcnn.trainer.networks.network import Network

CURVES = ("loss", "hinge", "held_out_accuracy")
WIDTH_INCHES = 3.4
"""A plot this narrow has letters of 13 pixels on a phone."""


def new_plot(height_inches: float) -> Axes:
    axes = Figure((WIDTH_INCHES, height_inches), dpi=200, layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def picture_of(axes: Axes) -> Image.Image:
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(file := io.BytesIO(), format="png")
    return Image.open(file)


def curves(position: Position, final_accuracy: float | None) -> dict[str, Image.Image]:
    """Return a small plot for each of `CURVES` that training recorded. A star marks the final held-out accuracy."""
    plots: dict[str, Image.Image] = {}
    for key in CURVES:
        points = [(point["step"], point[key]) for point in position.curves() if key in point]
        if key == "hinge":  # The steps that the folds share may have no labels, and then record a loss of 0.
            points = [*dropwhile(lambda point: point[1] == 0, points)]
        if not points:
            continue
        axes = new_plot(2.2)
        axes.plot(*zip(*points, strict=True), ".-", ms=3, label="while training")
        axes.set(xlabel="step", xlim=(0, None))
        if key == "held_out_accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            if final_accuracy is not None:
                axes.plot(position.step, final_accuracy, "*", ms=11, label="finished")
                axes.legend(frameon=False)
        plots[key] = picture_of(axes)
    return plots


def race_picture(scores: Sequence[RaceScore], winner: str) -> Image.Image:
    """Plot each network's last score against its time, above a legend."""
    axes = new_plot(2.4 + 0.22 * len(scores))
    for score, marker in zip(scores, cycle("osD^v<>"), strict=False):
        picked = score.network == winner
        label = score.network + " (picked)" * picked
        axes.plot(
            score.ms, score.rounds[-1], "*" if picked else marker, ms=13 if picked else 7, alpha=0.85, label=label
        )
    axes.set(xlabel="milliseconds an image", ylabel="accuracy in its last trial", xscale="log")
    axes.margins(0.25, 0.15)
    axes.xaxis.set(major_formatter="{x:g}", major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter="")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.figure.legend(loc="outside lower left", frameon=False, fontsize=9, handletextpad=0, borderpad=0)
    return picture_of(axes)


def filter_picture(network: Network, columns: int = 16) -> Image.Image:
    """Draw the first layer's filters, each scaled to its own range, as in the paper's Figure 1."""
    filters = network.body.first_filters().detach().cpu()[:64, : network.architecture.channels].expand(-1, 3, -1, -1)
    filters = 127.5 + 127.5 * filters / filters.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
    sheet = Image.new("RGB", (52 * min(columns, len(filters)), 52 * math.ceil(len(filters) / columns)), "white")
    for i, tile in enumerate(filters.permute(0, 2, 3, 1).to(torch.uint8).numpy()):
        enlarged = Image.fromarray(tile).resize((48, 48), Image.Resampling.NEAREST)
        sheet.paste(enlarged, (52 * (i % columns) + 2, 52 * (i // columns) + 2))
    return sheet
