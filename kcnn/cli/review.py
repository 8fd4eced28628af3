"""`kcnn audit` and `kcnn explain`: find wrong labels, and show why the model gave an answer."""

import logging
import sys
from pathlib import Path
from typing import Any

from tqdm import tqdm

from kcnn.cli.inputs import image_files
from kcnn.cli.models import open_model
from kcnn.cli.rows import print_csv
from kcnn.datasets import csv_line
from kcnn.errors import ImageError, KcnnError, needs_extra, printable
from kcnn.files import relative_path
from kcnn.images.sources import split_frame
from kcnn.reports.inspecting import MapExplainer
from kcnn.reports.pages import check_replaceable
from kcnn.shell import command
from kcnn.text import counted

log = logging.getLogger(__name__)

MAX_EXPLAINED = 200


def audit(run: Path, /, *, csv: bool = False, data: Path | None = None) -> None:
    """List the labels that are probably wrong.

    Args:
        run: A run folder from `kcnn train`.
        csv: Print every label that was checked as CSV, the most doubtful first.
        data: The run's data set, if it has moved.
    """
    with needs_extra("train"):
        from kcnn.trainer.review.audit import Finding, read
        from kcnn.trainer.runs.run import Run

    found = read(Run.open(run), data)

    def display_path(finding: Finding) -> str:
        return relative_path(Path(finding.path), Path()) if finding.is_file else finding.path

    advice = "A class needs two labels or more, and a run with no kernel checks only those that it is tested on."
    if not found.findings:
        raise KcnnError(f"No label of {run} could be checked. {advice}")
    if found.unchecked:
        log.warning("Not checked: %s. %s", counted(found.unchecked, "label"), advice)
    suspects = found.suspects
    if moved := sum(each.is_file and not Path(split_frame(each.path)[0]).exists() for each in suspects):
        log.warning("%s of the doubtful images have moved. These are the paths and labels at training.", f"{moved:,}")
    if csv:
        rows = ((display_path(f), f.label, f.guess, f"{f.score:.4f}", f"{f.doubt:.4f}") for f in found.findings)
        print_csv(map(csv_line, [("path", "label", "guess", "score", "doubt"), *rows]))
    elif suspects:
        table = [
            ("doubt", "label", "guess", "path"),
            *((f"{min(f.doubt, 0.99):.0%}", f.label, f.guess, display_path(f)) for f in suspects),
        ]
        width = max(len(name) for row in table for name in row[1:3])
        for doubt, label, guess, path in table:
            print(printable(f"{doubt:>5}  {label:{width}}  {guess:{width}}  {path}"))
    checked = counted(len(found.findings), "label")
    if suspects:
        log.info("Probably wrong: %s of %s. To look at them: %s", f"{len(suspects):,}", checked, command("label", run))
    else:
        log.info("None of the %s looks wrong.", checked)


def explain(
    model: Path, /, *images: Path, out: Path = Path("explain.html"), label: str | None = None, data: Path | None = None
) -> None:
    """Draw where in an image the evidence lies, beside the nearest labelled images, or else where the defects are.

    Args:
        model: A run folder from `kcnn train`, or an ONNX file, which has no labelled images to show.
        images: Image files, and folders to search for them.
        out: The HTML page to write.
        label: Draw the evidence for this class. By default, for the model's answer.
        data: The run's data set, if it has moved.
    """
    paths = image_files(images)
    if not paths:
        raise KcnnError(f"Name the images to explain, as in: kcnn explain {model} photo.jpg")
    if len(paths) > MAX_EXPLAINED:
        raise KcnnError(f"These are {len(paths):,} images, and one page holds up to {MAX_EXPLAINED}. Name fewer.")
    check_replaceable(out, "explain")
    explainer, explanations = _explainer(model, data, label), []
    for path in tqdm(paths, "Explaining", unit=" images", leave=False, delay=1, disable=None):
        try:
            explanations.append(explainer.explain(path))
        except ImageError as error:
            log.error("kcnn: %s", error)
    if explanations:
        explainer.write(out, explanations)
        print(f"Wrote {out}, with {counted(len(explanations))}.")
    if len(explanations) < len(paths):
        sys.exit(1)


def _explainer(model: Path, data: Path | None, label: str | None) -> Any:
    """Return the explainer that suits the model. One that was trained with --good has a map of its own to draw."""
    loaded, decision = open_model(model, "auto", None, None)
    if loaded.metadata.false_rejects:
        if label or data:
            raise KcnnError(f"{model} draws one map, of any defect. Leave out --label and --data.")
        return MapExplainer(model.resolve().name, loaded, decision)
    with needs_extra("train"):
        from kcnn.trainer.review.explanation import Explainer

    return Explainer(model, data, label, loaded)
