"""The four tables of Yu, Xu and Gong (2008), beside ours: python -m benchmarks.accuracy.paper."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cyclopts

from benchmarks import splits
from benchmarks.accuracy.cells import Cell, Results, fill, network_cell
from benchmarks.accuracy.paper_svm import spm_cell, svm_cell
from benchmarks.reporting import RESULTS, origin, table, update_page, write_json
from benchmarks.sources import Sources
from kcnn.datasets import Layout, read_dataset

PAGE = "benchmarks/paper.md"
UNSEEN = ", test images kept out"
MNIST_SIZES = (100, 600, 1000, 3000, 60000)
MNIST_STEPS = {100: 400, 60000: 6000}
MNIST_PAPER = {
    "SVM (RBF)": (22.73, 8.53, 6.58, 3.91, 1.41),
    "SVM (RBF, Nyström)": (24.73, 9.15, 6.92, 5.51, 5.16),
    "SVM (graph)": (5.21, 3.74, 3.46, 3.01, 2.23),
    "SVM (graph, Cholesky)": (7.17, 6.47, 5.75, 4.28, 2.87),
    "CNN": (19.40, 6.40, 5.50, 2.75, 0.82),
    "kCNN (RBF)": (14.49, 3.85, 3.40, 1.88, 0.73),
    "kCNN (graph)": (4.28, 2.36, 2.05, 1.75, 0.64),
}
CALTECH_SIZES = (15, 30)
CALTECH_PAPER = {
    "SVM (SPM)": (54.0, 64.6),
    "SVM (SPM, Nyström)": (52.1, 63.1),
    "CNN": (26.5, 43.6),
    "kCNN": (59.2, 67.4),
}
FACE_SHARES = (5, 10, 20, 50, 100)
FACE_ROWS = ("SVM (RBF)", "SVM (RBF, Nyström)", "CNN", "kCNN")


def mnist_cells(sources: Sources) -> Iterator[Cell]:
    for size in MNIST_SIZES:

        def split_of(seed: int, size: int = size) -> splits.Split:
            return splits.mnist(sources.mnist, size, seed)

        first, repeats = size == 100, 5 if size == 100 else 1
        svm = partial(svm_cell, split_of=split_of, repeats=repeats, arch="paper-mnist")
        yield svm(f"mnist/SVM (RBF)/{size}", kernel="rbf", form="exact")
        yield svm(f"mnist/SVM (RBF, Nyström)/{size}", kernel="rbf", form="nystrom")
        yield svm(f"mnist/SVM (graph)/{size}", kernel="graph", form="exact")
        yield svm(f"mnist/SVM (graph, Cholesky)/{size}", kernel="graph", form="cholesky")
        options: dict[str, Any] = {"arch": "paper-mnist", "plain": True, "steps": MNIST_STEPS.get(size, 1000)}
        network: Callable[..., Cell] = partial(network_cell, split_of=split_of, repeats=repeats, **options)
        yield network(f"mnist/CNN/{size}", kernel="none")
        yield network(f"mnist/kCNN (RBF)/{size}", kernel="rbf", with_test=True)
        yield network(f"mnist/kCNN (graph)/{size}", kernel="graph", with_test=True, headline=first)
        if first:
            yield network(f"mnist/kCNN (graph){UNSEEN}/{size}", kernel="graph", headline=True)


def caltech_cells(sources: Sources) -> Iterator[Cell]:
    for size in CALTECH_SIZES:

        def split_of(seed: int, size: int = size) -> splits.Split:
            return splits.caltech101(sources.caltech101, size, seed)

        last, repeats = size == 30, 3 if size == 30 else 1
        yield spm_cell(f"caltech101/SVM (SPM)/{size}", split_of, repeats)
        yield svm_cell(f"caltech101/SVM (SPM, Nyström)/{size}", split_of, "spm", "nystrom", repeats, arch="paper-140")
        options: dict[str, Any] = {"arch": "paper-140", "plain": True, "steps": 1200}
        network: Callable[..., Cell] = partial(network_cell, split_of=split_of, **options)
        yield network(f"caltech101/CNN/{size}", kernel="none")
        yield network(f"caltech101/kCNN/{size}", kernel="spm", with_test=True, repeats=repeats, headline=last)
        yield network(f"caltech101/kCNN, δ = 1/{size}", kernel="spm", with_test=True, delta=1.0, ridge=1.0)
        if last:
            yield network(f"caltech101/kCNN{UNSEEN}/{size}", kernel="spm", repeats=repeats, headline=True)


def face_cells(csv: Path, column: str, person: str) -> Iterator[Cell]:
    for share in FACE_SHARES:

        def split_of(seed: int, share: int = share) -> splits.Split:
            examples = read_dataset(csv, Layout(label_column=column, group_column=person))
            return splits.by_person(examples, share / 100, seed)

        for row, form in zip(FACE_ROWS, ("exact", "nystrom"), strict=False):
            yield svm_cell(f"faces {column}/{row}/{share}", split_of, "rbf", form, 1, arch="paper-140")
        options: dict[str, Any] = {"arch": "paper-140", "plain": True, "steps": 200, "batch_size": 32}
        yield network_cell(f"faces {column}/CNN/{share}", split_of, kernel="none", **options)
        yield network_cell(f"faces {column}/kCNN/{share}", split_of, kernel="rbf", with_test=True, **options)


def write_tables(results: Results, columns: tuple[str, ...]) -> None:
    def beside(paper: dict[str, Any], ours: Callable[[str], list[str]], digits: int) -> Iterator[list[str]]:
        for row, figures in paper.items():
            yield [f"**{row}**", *ours(row)]
            yield ["paper", *(f"*{figure:.{digits}f}*" for figure in figures)]

    def mnist(row: str) -> list[str]:
        return [results.summary(f"mnist/{row}/{size}", "error", 2) for size in MNIST_SIZES]

    def caltech(row: str) -> list[str]:
        return [results.summary(f"caltech101/{row}/{size}", "mean_class_accuracy") for size in CALTECH_SIZES]

    row = f"kCNN (graph){UNSEEN}"
    rows = [*beside(MNIST_PAPER, mnist, 2), [f"**{row}**", mnist(row)[0], *[""] * 4]]
    update_page(PAGE, "mnist", table(["Error, %", *(f"{size:,} labels" for size in MNIST_SIZES)], rows))

    rows = [*beside(CALTECH_PAPER, caltech, 1), ["**kCNN, δ = 1**", *caltech("kCNN, δ = 1")]]
    rows.append([f"**kCNN{UNSEEN}**", "", caltech(f"kCNN{UNSEEN}")[1]])
    update_page(PAGE, "caltech101", table(["Accuracy, %", *(f"{size} a class" for size in CALTECH_SIZES)], rows))

    rows = [
        [f"`{column}`", row, *(results.summary(f"faces {column}/{row}/{share}", "error") for share in FACE_SHARES)]
        for column in columns
        for row in FACE_ROWS
    ]
    update_page(PAGE, "faces", table(["Label", "Error, %", *(f"{share}%" for share in FACE_SHARES)], rows))
    update_page(PAGE, "origin", origins(results))


def origins(results: Results) -> str:
    """Say where each cell was measured. The cells of the largest batch are not named one by one."""
    batches = defaultdict(list)
    for name in results.read():
        batches[origin(results.draws(name))].append(f"`{name}`")
    *few, (most, _) = sorted(batches.items(), key=lambda batch: len(batch[1]))
    return "\n".join([*(f"- {', '.join(names)}: {where}" for where, names in few), f"- Every other cell: {most}"])


def main(
    *,
    data: Path | None = None,
    faces: Path | None = None,
    columns: tuple[str, ...] = ("pose", "eyes"),
    person: str = "person",
    only: str = "",
    repeats: int | None = None,
    results: Path | None = None,
    forget: bool = False,
) -> None:
    """Measure the cells that the results file lacks, then write the tables into the docs.

    Args:
        data: A folder that holds mnist/ and caltech101/. Without it they are downloaded.
        faces: A CSV of face images for Tables 2 and 3, which are left out without it.
        columns: Its label columns, one for each table.
        person: Its column that names each image's person.
        only: A regular expression for the cells to measure, whose names are like mnist/CNN/100.
        repeats: Seeds for every cell. By default 5 (MNIST) or 3 (Caltech101) in the headline columns, else 1.
        results: Another results file. The docs are then left alone.
        forget: Measure nothing, but delete the figures of the cells that --only picks, so that they are measured anew.
    """
    store = Results(results or RESULTS / "paper.json")
    if forget:
        write_json(store.path, {name: cell for name, cell in store.read().items() if not re.search(only, name)})
        return
    sources = Sources(data)
    cells = [*mnist_cells(sources), *caltech_cells(sources)]
    cells += [cell for column in columns if faces for cell in face_cells(faces, column, person)]
    fill(cells, store, only, repeats)
    if results is None:
        write_tables(store, columns)


if __name__ == "__main__":
    cyclopts.run(main)
