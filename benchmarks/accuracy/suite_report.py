"""The suite's tables in docs/results.md, and its headline and picture in the README."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean, mean

from matplotlib.figure import Figure

from benchmarks import reporting
from benchmarks.accuracy.cells import Figures, Results
from benchmarks.reporting import table, update_page

PAGE = "docs/results.md"
KEY = "mean_class_accuracy"
TIMED = {
    "default": "kcnn",
    "int8": "kcnn, int8",
    "fast": "kcnn `--arch compact`",
    "dinov2": "Frozen DINOv2-small",
    "dinov2-int8": "Frozen DINOv2-small, int8",
    "mobilenet": "Frozen MobileNetV4",
    "svm": "Tuned SVM(SPM)",
}
COLUMNS = {
    "default": "kcnn",
    "fast": "`compact`",
    "dinov2": "DINOv2",
    "mobilenet": "MobileNetV4",
    "svm": "SVM",
    "no-pretrained": "`--no-pretrained`",
    "none": "`--kernel none`",
}
INPUTS = {"file": "From the sets' JPEGs", "jpeg": "From a 1080p JPEG", "frame": "From a 1080p frame"}


def publish(results: Results, sets: Sequence[str]) -> None:
    update_page(PAGE, "suite", f"{_accuracies(results, sets)}\n\n{results.origin()}")
    if all(_runs(results, f"{name}/speed") for name in sets):
        for page in (PAGE, "README.md"):
            update_page(page, "headline", _headline(results, sets))
        update_page(PAGE, "picks", _picks(results, sets))
        update_page(PAGE, "int8", _int8(results, sets))
        update_page(PAGE, "fifth", _fifth(results, sets))
        _plot(results, sets, reporting.ROOT / "docs" / "headline.png")


def _runs(results: Results, name: str) -> list[Figures]:
    return [figures for _, figures in sorted(results.read().get(name, {}).get("seeds", {}).items())]


def _mean(results: Results, sets: Sequence[str], column: str) -> float | None:
    values = [results.values(f"{name}/{column}", KEY) for name in sets]
    return 100 * mean(map(mean, values)) if all(values) else None


def _ms(results: Results, sets: Sequence[str], column: str, kind: str = "file") -> float:
    """The geometric mean over those sets, and over the draws that the column has."""
    times = (draw["median_ms"][kind] for name in sets for draw in _runs(results, f"{name}/speed"))
    return geometric_mean(each[column] for each in times if column in each)


def _networks(runs: Sequence[Figures]) -> str:
    return ", ".join(dict.fromkeys(run["network"].replace(" at", "").replace(" x ", "×") for run in runs))


def _accuracies(results: Results, sets: Sequence[str]) -> str:
    shown = [column for column in COLUMNS if any(results.values(f"{name}/{column}", KEY) for name in sets)]

    def cells(some: Sequence[str]) -> list[str]:
        return ["–" if (value := _mean(results, some, column)) is None else f"{value:.1f}" for column in shown]

    def row(name: str) -> list[str]:
        first, *rest = cells([name])
        worst = results.values(f"{name}/default", "worst_class")
        return [f"`{name}`", first + (f" [{100 * min(worst):.0f}]" if worst else ""), *rest]

    return table(["Set", *map(COLUMNS.__getitem__, shown)], [*map(row, sets), ["Mean", *cells(sets)]])


def _picks(results: Results, sets: Sequence[str]) -> str:
    def row(name: str) -> list[str]:
        runs = _runs(results, f"{name}/default")
        milliseconds = (f"{_ms(results, [name], column):.2f}" for column in ("default", "fast", "mobilenet"))
        return [f"`{name}`", _networks(runs), *milliseconds, f"{max(run['cpu_seconds'] for run in runs) / 60:.1f}"]

    header = ["Set", "`auto` picked", "kcnn, ms", "`compact`, ms", "MobileNetV4, ms", "Core-minutes"]
    return table(header, map(row, sets))


def _int8(results: Results, sets: Sequence[str]) -> str:
    def rows(exact: str, reduced: str, flag: str) -> Iterator[list[str]]:
        for name in sets:
            before, after = (_runs(results, f"{name}/{column}") for column in (exact, reduced))
            if after:
                ms, changes = (
                    _ms(results, [name], reduced),
                    (b[KEY] - a[KEY] for a, b in zip(before, after, strict=True)),
                )
                speed = [f"{ms:.2f}", f"{_ms(results, [name], exact) / ms:.2f}"]
                yield [f"`{name}`{flag}", *speed, ", ".join(f"{100 * change:+.1f}" for change in changes)]

    ms = _ms(results, sets, "int8")
    change = (_mean(results, sets, "int8") or 0) - (_mean(results, sets, "default") or 0)
    overall = ["Mean", f"{ms:.2f}", f"{_ms(results, sets, 'default') / ms:.2f}", f"{change:+.2f}"]
    header = ["Set", "int8, ms", "Times as fast as fp32", "Change in accuracy for each draw, points"]
    return table(header, [*rows("default", "int8", ""), overall, *rows("detail", "detail-int8", ", `mobile-detail`")])


def _fifth(results: Results, sets: Sequence[str]) -> str:
    def row(name: str) -> list[str]:
        ms = _ms(results, [name], "fifth")
        speed = [f"{ms:.1f}", f"{_ms(results, [name], 'dinov2') / ms:.1f}"]
        accuracies = (f"{_mean(results, [name], column):.1f}" for column in ("fifth", "default", "dinov2"))
        return [f"`{name}`", _networks(_runs(results, f"{name}/fifth")), *speed, *accuracies]

    header = ["Set", "`auto` picked", "ms", "Times as fast as DINOv2", "Accuracy", "The default's", "DINOv2's"]
    return table(header, (row(name) for name in sets if _runs(results, f"{name}/fifth")))


def _headline(results: Results, sets: Sequence[str]) -> str:
    def ratio(ours: str, theirs: str) -> str:
        return f"{_ms(results, sets, theirs) / _ms(results, sets, ours):.0f} times"

    rows = (
        [title, f"{_mean(results, sets, column):.1f}%"] + [f"{_ms(results, sets, column, k):.3g} ms" for k in INPUTS]
        for column, title in TIMED.items()
    )
    machines = " or ".join(sorted({run["device"] for name in sets for run in _runs(results, f"{name}/speed")}))
    return (
        f"{table(['', 'Accuracy', *INPUTS.values()], rows)}\n\nOn the sets' own files, kcnn is "
        f"**{ratio('default', 'dinov2')}** as fast as DINOv2. In int8 it is **{ratio('int8', 'dinov2')}** as fast, or "
        f"{ratio('int8', 'dinov2-int8')} if DINOv2 is in int8 too. Times are on one core of an {machines}."
    )


def _plot(results: Results, sets: Sequence[str], path: Path) -> None:
    figure = Figure((7, 3.4), layout="constrained")
    axes = figure.subplots()
    for column, title in TIMED.items():
        point, ours = (_ms(results, sets, column), _mean(results, sets, column) or 0), title.startswith("kcnn")
        axes.plot(*point, "o" if ours else "s", ms=9, color="C0" if ours else "C7")
        text = "int8" if "int8" in column else title.replace("`", "")
        offset = -17 if column in ("int8", "dinov2-int8", "fast") else 9
        axes.annotate(text, point, (0, offset), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Milliseconds from a JPEG of 35 to 384 pixels to its label, on one core")
    axes.set(ylabel=f"Accuracy over {len(sets)} sets, %")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.17)
    axes.grid(alpha=0.25)
    figure.savefig(path, dpi=110)
