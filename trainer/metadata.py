"""Building a model's metadata from its run, both for export and for predicting with the run itself."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np

from kcnn.metadata import Metadata
from kcnn.rejecting import EVEN_ODDS, FALSE_REJECTS, Reject
from kcnn.seen import Seen
from kcnn.trainer.head import calibration
from kcnn.trainer.runs.run import Run


def metadata_of(run: Run, temperature: float) -> Metadata:
    """Return the metadata of the run's model. A run of format version 1 has no `evidence` and no `trained_on`."""
    answers, seen = answers_of(run), None
    evidence = calibration.evidence(answers, temperature) if answers else None
    bad = tuple(label for label in run.labels if label not in run.good)
    if exposure := run.exposure():
        seen = Seen.of(exposure.hashes.view(np.uint64), exposure.signatures).to_text()
    return Metadata(
        run.labels,
        run.recipe,
        run.threshold,
        evidence=evidence,
        calibrated=evidence is not None or "held_out" in run.metrics,
        provenance=_provenance(run),
        trained_on=seen,
        trained_classes=tuple(exposure.targets.tolist()) if exposure else (),
        reject=Reject(bad, EVEN_ODDS) if run.good else None,
        false_rejects=FALSE_REJECTS if run.good else None,
        frame_size=(size[0], size[1]) if (size := run.metrics.get("frame_size")) else None,
    )


def answers_of(run: Run) -> calibration.Answers | None:
    """Return the run's answers for images that it had not seen, or None if it kept none."""
    if "margins" not in (kept := run.read("samples")):
        return None
    units = kept["margin_units"].numpy() if "margin_units" in kept else None
    return calibration.Answers(kept["margins"], kept["margin_targets"].numpy(), run.labels, units)


def _provenance(run: Run) -> dict[str, Any]:
    """Return where the model came from. It has names but no paths, because a model is passed on to other people."""
    data, estimate = run.settings.get("data"), run.metrics.get("estimate")
    return {
        "run": replace(run, folder=run.folder.resolve()).home.name,
        "weights_sha256": run.weights_sha256,
        "network": PurePath(run.architecture.name).name,
        "data": data and PurePath(data).name,
        "data_hash": run.settings.get("data_hash"),
        "images": run.metrics.get("images"),
        "labelled": run.metrics.get("labelled"),
        "estimate": estimate and {key: estimate.get(key) for key in ("mean_class_accuracy", "interval", "count")},
    }
