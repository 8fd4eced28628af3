"""The plots and pictures in a run's report."""

import io
import math
from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, PercentFormatter
from PIL import Image

from kcnn.trainer.auto.picking import RaceScore, finalists
from kcnn.trainer.loop.steps import Position
from kcnn.trainer.networks.network import Network

CURVES = ("loss", "hinge", "held_out_accuracy")


def curves(position: Position, final_accuracy: float | None) -> dict[str, Image.Image]:
    """Return a small plot for each of `CURVES` that training recorded. A star marks the final held-out accuracy."""
    plots: dict[str, Image.Image] = {}
    for key in CURVES:
        if not (points := [(point["step"], point[key]) for point in position.curves() if key in point]):
            continue
        figure = Figure((3.2, 2.2), dpi=150, layout="constrained")
        axes = figure.subplots()
        axes.plot(*zip(*points, strict=True), ".-", ms=3, label="while training")
        axes.set(xlabel="step")
        axes.spines[["top", "right"]].set_visible(False)
        if key == "held_out_accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            if final_accuracy is not None:
                axes.plot(position.step, final_accuracy, "*", ms=11, label="finished")
                axes.legend(frameon=False, fontsize="small")
        figure.savefig(file := io.BytesIO(), format="png")
        plots[key] = Image.open(file)
    return plots


def race_picture(scores: Sequence[RaceScore], winner: str) -> Image.Image:
    """Plot each network's score against its time. A network that was dropped after the first round is hollow."""
    figure = Figure((6.4, 3.2), dpi=150, layout="constrained")
    axes = figure.subplots()
    for score in scores:
        point, picked = (score.ms, score.rounds[-1]), score.network == winner
        fill = None if score in finalists(scores) else "none"
        axes.plot(*point, "*" if picked else "o", ms=13 if picked else 6, color="C0", mfc=fill)
        axes.annotate(score.network, point, (0, 9), textcoords="offset points", ha="center", fontsize="x-small")
    axes.set(xlabel="milliseconds an image", ylabel="expected accuracy", xscale="log")
    axes.margins(0.25)
    axes.xaxis.set(major_formatter="{x:g}", major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter="")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file := io.BytesIO(), format="png")
    return Image.open(file)


def filter_picture(network: Network, columns: int = 16) -> Image.Image:
    """Draw the first layer's filters, each scaled to its own range, as in the paper's Figure 1."""
    filters = network.body.first_filters().detach().cpu()[:64, : network.architecture.channels].expand(-1, 3, -1, -1)
    filters = 127.5 + 127.5 * filters / filters.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
    sheet = Image.new("RGB", (52 * min(columns, len(filters)), 52 * math.ceil(len(filters) / columns)), "white")
    for i, tile in enumerate(filters.permute(0, 2, 3, 1).to(torch.uint8).numpy()):
        enlarged = Image.fromarray(tile).resize((48, 48), Image.Resampling.NEAREST)
        sheet.paste(enlarged, (52 * (i % columns) + 2, 52 * (i // columns) + 2))
    return sheet
