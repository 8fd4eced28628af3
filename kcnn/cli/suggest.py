"""`kcnn suggest`: list the images that are most worth labelling."""

import logging
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kcnn.cli.flags import PileFlags, PileSettings
from kcnn.cli.rows import print_csv
from kcnn.datasets import SheetRow, sheet_lines, write_sheet
from kcnn.errors import KcnnError, needs_extra

log = logging.getLogger(__name__)


def suggest(
    run_or_pile: Path,
    /,
    *,
    count: int = 100,
    out: Path | None = None,
    pile: PileFlags = None,
    data: Path | None = None,
    pretrained: Annotated[bool, Parameter(negative="--no-pretrained")] = True,
) -> None:
    """List the unlabelled images most worth labelling, as a CSV to fill in for `kcnn train`.

    Args:
        run_or_pile: A run folder from `kcnn train`, or a folder, table or clip of images.
        count: How many images to list.
        out: A new CSV file to write. By default, standard output.
        data: The run's data set, if it has moved.
        pretrained: Compare the images by the teacher's features. It is downloaded once.
    """
    if out and out.exists():
        raise KcnnError(f"{out} exists, and may hold labels. Choose another --out.")
    with needs_extra("train"):
        from kcnn.trainer import suggest

    found = suggest(run_or_pile, count, data=data, pretrained=pretrained, **vars(pile or PileSettings()))
    rows = [SheetRow(s.example, {"guess": s.guess, "score": f"{s.score:.3f}"} if s.guess else {}) for s in found]
    if out:
        write_sheet(out, rows)
        log.info("Wrote %s. Fill in its labels, and give it to `kcnn train`.", out)
    else:
        print_csv(sheet_lines(rows, Path()))
