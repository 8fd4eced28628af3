"""`kcnn eval`: measure models and runs on labelled images."""

import logging
from json import dumps
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kcnn.cli.flags import GoalFlags
from kcnn.cli.models import open_model
from kcnn.cli.rows import print_csv
from kcnn.datasets import Example, Layout, read_dataset
from kcnn.datasets.example import Split
from kcnn.datasets.labels import unify_spellings
from kcnn.errors import KcnnError
from kcnn.reports.evaluation import as_csv, as_text, compare_all, write_report
from kcnn.reports.measuring import NamedModel, measure
from kcnn.reports.pages import check_replaceable
from kcnn.text import counted

log = logging.getLogger(__name__)


def evaluate(
    *paths: Annotated[Path, Parameter(name="MODEL... DATA")],
    json: bool = False,
    csv: bool = False,
    report: Path | None = None,
    split: Split | None = None,
    skip_unreadable: bool = False,
    include_seen: bool = False,
    goal: GoalFlags = None,
    layout: Annotated[Layout | None, Parameter(name="*")] = None,
    device: str = "auto",
    threads: int | None = None,
) -> None:
    """Measure a model or a run on labelled images, or compare several.

    Args:
        paths: One or more ONNX files or run folders, and then the data: a folder of class folders, a table of images
            and labels (CSV, JSON or Parquet), or MNIST-style IDX files.
        json: Print one JSON object.
        csv: Print the wrong images as CSV, the surest mistake first.
        report: Also write this HTML page, with the weakest classes and pictures of the worst mistakes.
        split: The split to use. By default test, else val, else all the images.
        skip_unreadable: Measure without the files that cannot be read, rather than stop.
        include_seen: Do not leave out the images that the model was trained on, or their look-alikes.
        device: cpu, cuda, cuda:N, or auto for a GPU where one works.
        threads: CPU threads for the model.
    """
    if len(paths) < 2:
        raise KcnnError("Name a model or a run, and then the labelled images, as in: kcnn eval model.onnx photos")
    if json and csv:
        raise KcnnError("Choose one of --json and --csv.")
    if include_seen and len(paths) > 2:
        raise KcnnError(
            "--include-seen takes one model. A comparison on training images would favour what learnt them."
        )
    if report:
        check_replaceable(report, "eval")
    data = paths[-1]
    if data.suffix == ".onnx" or (data / "run.json").is_file():
        raise KcnnError(f"{data} is a model or a run. Give the labelled images last, as in: kcnn eval {data} photos")
    models = [NamedModel(str(path), *open_model(path, device, threads, goal)) for path in paths[:-1]]
    examples, split = _select_split(read_dataset(data, layout), split, data)
    examples = unify_spellings(examples, {label for model in models for label in model.decision.labels})
    evaluations = measure(models, examples, skip_unreadable=skip_unreadable, include_seen=include_seen)
    for each in evaluations:
        each.figures["split"] = split
    comparisons = compare_all(evaluations)

    if report:
        write_report(report, data, evaluations, comparisons)
        log.info("Wrote %s.", report)
    if csv:
        log.info("%s", as_text(evaluations, comparisons))
        print_csv(as_csv(evaluations))
    elif json and comparisons:
        figures = [{"model": each.name, **each.figures} for each in evaluations]
        shared = {key: figures[0][key] for key in ("count", "left_out")}
        print(dumps({**shared, "models": figures, "comparisons": comparisons}))
    else:
        print(dumps(evaluations[0].figures) if json else as_text(evaluations, comparisons))


def _select_split(examples: list[Example], split: Split | None, data: Path) -> tuple[list[Example], Split | None]:
    """Return the labelled images to measure on, and the name of their split if the data has splits."""
    labelled = {example.split for example in examples if example.label}
    if not labelled or (split and split not in labelled):
        raise KcnnError(
            f"{data} has no labelled images{f' in a {split} split' if split else ''}. "
            "Put the images in one folder a class, or give a CSV of paths and labels."
        )
    if any(example.split != "train" for example in examples):
        split = split or ("test" if "test" in labelled else "val" if "val" in labelled else "train")
        examples = [example for example in examples if example.split == split]
        log.info("Measuring on the %s split of %s.", split, data)
    if unlabelled := sum(not example.label for example in examples):
        log.warning("Left out %s with no label.", counted(unlabelled))
    return [example for example in examples if example.label], split
