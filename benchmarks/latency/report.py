"""The latency benchmark's table and plot in docs/results.md, and the README's claim against the SVM."""

from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks import reporting
from benchmarks.reporting import table, update_page

Result = dict[str, Any]

TUNED, STOCK = "SVM, tuned", "SVM, stock"
NO_OUTSIDE_DATA = "no outside data"
TIMES = {"bytes_ms": "From a file's bytes", "pixels_ms": "From decoded pixels"}
REMAKE = """These figures were recorded. To measure them on this machine, give Caltech101's folder of class folders:

    python -m benchmarks.latency --data FOLDER

It trains five networks and two SVMs first, which takes over an hour of one core. It can be stopped and resumed."""


def text(result: Result) -> str:
    return f"{summary(result)}\n\n{claim(result)} {alternatives(result)}"


def summary(result: Result) -> str:
    rows = result["rows"]

    def timed(ms: float, kind: str) -> str:
        return f"{ms:.3g} ms ({rows[TUNED][kind] / ms:.1f}×)"

    lines = [
        [name, row.get("network", "").replace(" x ", " × "), f"{row['accuracy']:.1%}"]
        + [timed(row[kind], kind) for kind in TIMES]
        for name, row in rows.items()
    ]
    lines += [
        [f"Decoding alone, {name}", "", "", timed(ms, "bytes_ms"), ""] for name, ms in result["decoding_ms"].items()
    ]
    origin = (
        f"Brackets say how many times as fast as the tuned SVM a row is. There are {result['labels']:,} labels, "
        f"{result['unlabelled']:,} unlabelled images, and {result['test_images']:,} test images of about "
        f"{result['median_size']} pixels. Measured on one core of an {result['cpu']}, at commit {result['commit']}."
    )
    figures = table(["Classifier", "Network", "Accuracy", *TIMES.values()], lines)
    return "\n\n".join([figures, *(f"Not exported: {reason}" for reason in result["refused"]), origin])


def fastest_as_accurate(result: Result, outside_data: str | None = None) -> str | None:
    """The fastest network that is no less accurate than either SVM. It must run on the CPU, as they do."""
    rows = result["rows"]
    least = max(rows[TUNED]["accuracy"], rows[STOCK]["accuracy"])
    names = [name for name, row in rows.items() if row.get("device") == "cpu" and row["accuracy"] >= least]
    names = [name for name in names if outside_data in (None, rows[name]["outside_data"])]
    return min(names, key=lambda name: rows[name]["bytes_ms"], default=None)


def claim(result: Result) -> str:
    svm = result["rows"][TUNED]
    if not (name := fastest_as_accurate(result)):
        return f"No network was as accurate as the SVMs. The tuned one gets {svm['accuracy']:.1%}."
    best = result["rows"][name]
    from_bytes, from_pixels = (svm[kind] / best[kind] for kind in TIMES)
    network = f"`{best['network'].partition(' at ')[0]}`" + " in int8" * name.endswith("int8")
    return (
        f"On one CPU core, kcnn's {network} classifies a JPEG of about "
        f"{result['median_size']} pixels **{from_bytes:.1f} times** as fast as a tuned SVM on the spatial pyramid "
        f"kernel ({from_pixels:.1f} times from decoded pixels). It gets {best['accuracy']:.1%} right, and the SVM "
        f"{svm['accuracy']:.1%}. Both have {result['labels']:,} labels. kcnn also has {result['unlabelled']:,} "
        f"unlabelled images, and {best['outside_data']}."
    )


def alternatives(result: Result) -> str:
    """The claim is for the fastest row, so the row with no outside data and the default stand beside it."""
    rows, sentences = result["rows"], []
    unaided = fastest_as_accurate(result, NO_OUTSIDE_DATA)
    for subject, name in (("With no outside data, kcnn", unaided), ("The default network", "default, optimised")):
        if name and name in rows and name != fastest_as_accurate(result):
            ratio = rows[TUNED]["bytes_ms"] / rows[name]["bytes_ms"]
            form = " in int8" * name.endswith("int8")
            sentences.append(f"{subject}{form} gets {rows[name]['accuracy']:.1%}, and is {ratio:.1f} times as fast.")
    return " ".join(sentences)


def plot(result: Result, path: Path) -> None:
    """A network's size does not depend on the number of labels, so its one time is drawn as a level line."""
    figure = Figure((8, 3.6), layout="constrained")
    axes, growth = figure.subplots(), result["tuned_svm_ms_by_labels"]
    labels = [int(count) for count in growth]
    axes.plot(labels, list(growth.values()), "s-", color="C7", label=TUNED)
    networks = [(name, row) for name, row in result["rows"].items() if name.endswith(", optimised")]
    # Neighbours differ in their dashes, so that two networks of about the same speed both show.
    for (name, row), style in zip(sorted(networks, key=lambda each: -each[1]["bytes_ms"]), cycle(["-", "--"])):
        label = f"{name.removesuffix(', optimised')}: {row['accuracy']:.0%} right"
        axes.plot([labels[0], labels[-1]], [row["bytes_ms"]] * 2, style, label=label, zorder=2 + (style == "--"))
    axes.set(xlabel="Labelled images", ylabel="Milliseconds from a JPEG to its label", xlim=0, ylim=0)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=110)


def publish(result: Result) -> None:
    update_page("docs/results.md", "latency", summary(result))
    opening = claim(result).replace("On one CPU core", "On Caltech101 and one CPU core", 1)
    update_page("README.md", "speed", f"{opening}\n{alternatives(result)}")
    plot(result, reporting.ROOT / "docs" / "pictures" / "growth.png")
