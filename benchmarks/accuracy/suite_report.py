"""The suite's tables in docs/results.md, and its headline and picture in the README."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, geometric_mean

from matplotlib.figure import Figure

from benchmarks import reporting
from benchmarks.accuracy.cells import Results
from benchmarks.reporting import table, update_page

PAGE = "docs/results.md"
KEY = "mean_class_accuracy"
TIMED = {
    "default": "kcnn",
    "int8": "kcnn, int8",
    "fast": "kcnn `--arch compact`",
    "no-pretrained": "kcnn `--no-pretrained`",
    "dinov2": "Frozen DINOv2-small",
    "dinov2-int8": "Frozen DINOv2-small, int8",
    "mobilenet": "Frozen MobileNetV4",
    "svm": "Tuned SVM(SPM)",
}
COLUMNS = {
    "default": "kcnn",
    "fast": "`--arch compact`",
    "no-pretrained": "`--no-pretrained`",
    "dinov2": "DINOv2",
    "mobilenet": "MobileNetV4",
    "svm": "SVM",
}
INPUTS = {"file": "From the sets' JPEGs", "jpeg": "From a 1080p JPEG", "frame": "From a 1080p frame"}
PHOTOS = ("flowers", "grocery")
"""DINOv2 is far more accurate than the default on these sets, so they also get runs with a higher --max-ms."""


def publish(results: Results, sets: Sequence[str]) -> None:
    for page in (PAGE, "README.md"):
        update_page(page, "headline", _headline(results, sets))
    update_page("README.md", "claim", _claim(results, sets))
    update_page(PAGE, "suite", f"{_accuracies(results, sets)}\n\n{results.origin()}")
    update_page(PAGE, "picks", _picks(results, sets))
    update_page(PAGE, "fifth", _fifth(results, sets))
    _plot(results, sets, reporting.ROOT / "docs" / "pictures" / "headline.png")


def _mean(results: Results, sets: Sequence[str], column: str) -> float:
    return 100 * fmean(fmean(results.values(f"{name}/{column}", KEY)) for name in sets)


def _ms(results: Results, sets: Sequence[str], column: str, kind: str = "file") -> float:
    """Return the geometric mean over those sets, and over the draws that the column has."""
    times = (draw[kind] for name in sets for draw in results.values(f"{name}/speed", "median_ms"))
    return geometric_mean(each[column] for each in times if column in each)


def _networks(results: Results, cell: str) -> str:
    names = (name.replace(" at", "").replace(" x ", "×") for name in results.values(cell, "network"))
    return ", ".join(dict.fromkeys(names))


def _accuracies(results: Results, sets: Sequence[str]) -> str:
    def cells(some: Sequence[str]) -> list[str]:
        return [f"{_mean(results, some, column):.1f}" for column in COLUMNS]

    def row(name: str) -> list[str]:
        first, *rest = cells([name])
        return [f"`{name}`", f"{first} [{100 * min(results.values(f'{name}/default', 'worst_class')):.0f}]", *rest]

    return table(["Accuracy, %", *COLUMNS.values()], [*map(row, sets), ["Mean", *cells(sets)]])


def _picks(results: Results, sets: Sequence[str]) -> str:
    def times(some: Sequence[str]) -> list[str]:
        return [f"{_ms(results, some, column):.2f}" for column in ("default", "int8")]

    def row(name: str) -> list[str]:
        draws = zip(*(results.values(f"{name}/{column}", KEY) for column in ("default", "int8")), strict=True)
        changes = ", ".join(f"{100 * (after - before):+z.1f}" for before, after in draws)
        return [f"`{name}`", _networks(results, f"{name}/default"), *times([name]), changes]

    change = _mean(results, sets, "int8") - _mean(results, sets, "default")
    header = ["Set", "`auto` picked", "ms", "In int8, ms", "int8's change in accuracy, points"]
    return table(header, [*map(row, sets), ["Mean", "", *times(sets), f"{change:+.1f}"]])


def _fifth(results: Results, sets: Sequence[str]) -> str:
    def row(name: str) -> list[str]:
        ms = _ms(results, [name], "fifth")
        speed = [f"{ms:.1f}", f"{_ms(results, [name], 'dinov2') / ms:.1f}"]
        accuracies = (f"{_mean(results, [name], column):.1f}" for column in ("fifth", "default", "dinov2"))
        return [f"`{name}`", _networks(results, f"{name}/fifth"), *speed, *accuracies]

    header = ["Set", "`auto` picked", "ms", "Times as fast as DINOv2", "Accuracy, %", "The default's", "DINOv2's"]
    return table(header, (row(name) for name in sets if name in PHOTOS))


def _headline(results: Results, sets: Sequence[str]) -> str:
    def ratio(ours: str, theirs: str) -> str:
        return f"{_ms(results, sets, theirs) / _ms(results, sets, ours):.0f} times"

    rows = (
        [title, f"{_mean(results, sets, column):.1f}%"] + [f"{_ms(results, sets, column, k):.3g} ms" for k in INPUTS]
        for column, title in TIMED.items()
    )
    machines = " or ".join(sorted({each for name in sets for each in results.values(f"{name}/speed", "device")}))
    return (
        f"{table(['', 'Accuracy', *INPUTS.values()], rows)}\n\nOn the sets' own files, kcnn is "
        f"**{ratio('default', 'dinov2')}** as fast as DINOv2. In int8 it is **{ratio('int8', 'dinov2')}** as fast, or "
        f"{ratio('int8', 'dinov2-int8')} if DINOv2 is in int8 too. Times are on one core of an {machines}."
    )


def _claim(results: Results, sets: Sequence[str]) -> str:
    ours, theirs = (_ms(results, sets, column) for column in ("default", "dinov2"))
    return (
        f"On [{len(sets)} data sets](#how-fast-and-how-accurate) of 35 to 384 pixels, with 15 labels a class, it gets "
        f"**{_mean(results, sets, 'default'):.0f}% right in {ours:.1f} ms** an image on average, on one CPU core. "
        f"A frozen DINOv2 with a linear head gets {_mean(results, sets, 'dinov2'):.0f}% in {theirs:.0f} ms."
    )


def _plot(results: Results, sets: Sequence[str], path: Path) -> None:
    figure = Figure((7, 3.4), layout="constrained")
    axes = figure.subplots()
    for column, title in TIMED.items():
        point, ours = (_ms(results, sets, column), _mean(results, sets, column)), title.startswith("kcnn")
        axes.plot(*point, "o" if ours else "s", ms=9, color="C0" if ours else "C7")
        text = "int8" if "int8" in column else title.replace("`", "")
        offset = -17 if column in ("int8", "dinov2-int8", "no-pretrained") else 9
        axes.annotate(text, point, (0, offset), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Milliseconds from a JPEG of 35 to 384 pixels to its label, on one core")
    axes.set(ylabel=f"Accuracy over {len(sets)} sets, %")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.17)
    axes.grid(alpha=0.25)
    figure.savefig(path, dpi=110)
