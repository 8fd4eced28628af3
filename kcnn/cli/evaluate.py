"""`kcnn eval`: measure models and runs on labelled images."""

import logging
import sys
from itertools import combinations
from json import dumps
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kcnn.cli.flags import GoalFlags
from kcnn.cli.models import open_model
from kcnn.cli.rows import print_csv
from kcnn.datasets import DataSettings, Example, Layout, read_dataset
from kcnn.datasets.example import Split
from kcnn.datasets.labels import unify_spellings
from kcnn.datasets.settings import region_text
from kcnn.errors import KcnnError
from kcnn.reports.comparing import Comparison, compare_all, newly_passed
from kcnn.reports.eval_page import write_report
from kcnn.reports.eval_text import as_csv, as_text
from kcnn.reports.measuring import NamedModel, measure
from kcnn.reports.pages import check_replaceable
from kcnn.reports.verdicts import drawbacks
from kcnn.text import counted, some

WORSE = 3
"""This is the exit status of --fail-if-worse. Bad input exits with 1."""

log = logging.getLogger(__name__)


def evaluate(
    *paths: Annotated[Path, Parameter(name="MODEL... DATA")],
    json: bool = False,
    csv: bool = False,
    report: Path | None = None,
    fail_if_worse: bool = False,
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
        fail_if_worse: With an old and a new model, exit with 3 if the new one lets more bad parts through, or is
            clearly worse in another way.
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
    if fail_if_worse and len(paths) != 3:
        raise KcnnError("--fail-if-worse takes two models, as in: kcnn eval old.onnx new.onnx photos --fail-if-worse")
    if report:
        check_replaceable(report, "eval")
    data = paths[-1]
    if data.suffix == ".onnx" or (data / "run.json").is_file():
        raise KcnnError(f"{data} is a model or a run. Give the labelled images last, as in: kcnn eval {data} photos")
    station = layout if layout and layout.parts else None
    models = [NamedModel(str(path), *open_model(path, device, threads, goal), station) for path in paths[:-1]]
    if station:
        regions = {model.decision.metadata.recipe.region for model in models}
        if len(regions) > 1:
            raise KcnnError("With --parts, the models must have the same --region, or none.")
        layout = DataSettings(**vars(station), region=region_text(regions.pop()))
    examples, split = _select_split(read_dataset(data, layout), split, data)
    examples = unify_spellings(examples, {label for model in models for label in model.decision.labels})
    evaluations = measure(models, examples, skip_unreadable=skip_unreadable, include_seen=include_seen)
    for each in evaluations:
        each.figures["split"] = split
    comparisons = compare_all(evaluations)
    faults = [*map(_faults, comparisons, combinations(models, 2))]
    for comparison, found in zip(comparisons, faults, strict=True):
        comparison["second_is_worse"] = bool(found)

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
    if fail_if_worse:
        _guard(comparisons[0], faults[0], newly_passed(*evaluations), data)


def _faults(comparison: Comparison, pair: tuple[NamedModel, NamedModel]) -> list[str]:
    """Return the ways in which the second model is worse. A file is deployed without the rules that flags lend it."""
    found, (old, new) = drawbacks(comparison, "second"), (each.model.metadata for each in pair)
    if Path(pair[1].name).is_file():
        if old.reject and not new.reject and pair[1].decision.reject:
            found.append("has no reject rule of its own")
        if old.threshold is not None and new.threshold is None:
            found.append("has no threshold for uncertain answers")
    return found


def _guard(comparison: Comparison, faults: list[str], new_classes: list[str], data: Path) -> None:
    """Exit if the second model has `faults`. Raise KcnnError if the images cannot show whether it is worse."""
    if faults:
        log.error("kcnn: %s is worse than %s: it %s.", comparison["second"], comparison["first"], " and ".join(faults))
        sys.exit(WORSE)
    if new_classes:
        raise KcnnError(
            f"{comparison['second']} passes {some(new_classes)}, which {comparison['first']} does not know, so "
            "--fail-if-worse cannot tell whether that is safe. If it is a defect, export again and add it to --reject. "
            "If it is good, compare the models without --fail-if-worse."
        )
    rejecting = comparison.get("rejecting")
    if rejecting and not (rejecting["escapes"]["first"]["of"] and rejecting["false_rejects"]["first"]["of"]):
        raise KcnnError(f"--fail-if-worse needs both good and bad images in {data} that no model was trained on.")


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
