"""Storing a trained network with its verdict."""

import json
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer.auto.choice import Choice
from kcnn.trainer.auto.planning import OPEN
from kcnn.trainer.data import Corpus, Dataset
from kcnn.trainer.data.exposure import Exposure
from kcnn.trainer.data.targets import Indices, evenly, shuffled_pool
from kcnn.trainer.judging.estimate import Measured
from kcnn.trainer.judging.verdict import Verdict
from kcnn.trainer.loop.fitting import Trained
from kcnn.trainer.request import Request
from kcnn.trainer.runs.run import Metrics, Run, as_json

SAMPLES = 256
MOST_PIXELS, FEWEST_SAMPLES = 2**26, 32
"""A run of large frames keeps fewer samples: this many pixels' worth, but no fewer than this."""


def store(
    run: Run,
    request: Request,
    choice: Choice,
    trained: Trained,
    verdict: Verdict,
    offsets: list[float],
    seconds: dict[str, float],
) -> Run:
    """Write the calibrated weights and the samples, and return the run with its metrics. `complete` comes last."""
    corpus, position = choice.dataset.corpus, trained.position
    metrics = run.metrics | Metrics(
        device=request.device.type,
        seconds=seconds | {"training": position.seconds},
        labelled=corpus.label_count,
        images=len(corpus),
        steps=position.step,
        history=position.curves(),
        left_open=[name for name in OPEN if getattr(request.settings, name) is None],
        temperature=verdict.temperature,
        warnings=list(verdict.warnings),
    )
    if verdict.estimate and verdict.figures:
        metrics |= Metrics(held_out=verdict.figures, estimate=as_json(verdict.estimate))
    if verdict.limit:
        metrics |= Metrics(inspection=json.loads(json.dumps(verdict.limit.figures)))
    if corpus.frame_size:
        metrics |= Metrics(frame_size=list(corpus.frame_size))
    if any(offsets):
        metrics |= Metrics(class_offsets=offsets)
    run = replace(run, metrics=metrics, threshold=verdict.threshold)
    run.save()  # run.json comes first, so that the folder is known for a run's even if a write fails.
    trained.network.temperature.fill_(verdict.temperature)
    run = replace(run, weights_sha256=run.write("weights", trained.learner.state_dict()))
    suspects = verdict.limit.suspects if verdict.limit else np.zeros(0, np.uint64)
    run.write("samples", _samples(choice.dataset, suspects) | _answers(verdict.measured) | _exposure(choice))
    return run


def complete(run: Run) -> Run:
    """Mark the run as finished, and delete the files that only resuming needs."""
    run = replace(run, finished=True)
    run.save()
    for name in ("folds", "teacher"):
        run.path(name).unlink(missing_ok=True)
    return run


def _samples(dataset: Dataset, suspects: NDArray[np.uint64]) -> dict[str, Tensor]:
    """Return labelled images for export's checks, unlabelled ones for its check for unfamiliar images, and groups."""
    held_out, corpus = dataset.held_out, dataset.corpus
    most = min(SAMPLES, max(FEWEST_SAMPLES, MOST_PIXELS // (corpus.recipe.height * corpus.recipe.width)))
    first = evenly(_without(held_out, suspects), most)
    second = evenly(_without(corpus, suspects), most - len(first))
    # The check must not learn from an unlabelled image that an earlier model's check may have flagged.
    ordinary = np.array([example.chosen not in ("unfamiliar", "rejected") for example in corpus.examples])
    pool = shuffled_pool(corpus.targets)
    pool = np.sort(pool[ordinary[pool]][:most])
    arrays = {
        "images": np.r_[held_out.pixels[first], corpus.pixels[second]],
        "targets": np.r_[held_out.targets[first], corpus.targets[second]],
        "unlabelled": corpus.pixels[pool],
        "units": np.r_[-1 - held_out.units[first], corpus.units[second], corpus.units[pool]],
    }
    return {name: torch.tensor(array) for name, array in arrays.items()}


def _without(corpus: Corpus, suspects: NDArray[np.uint64]) -> Indices:
    """Return the corpus's targets, with no label for the images that have these hashes."""
    return np.where(np.isin(corpus.hashes, suspects), -1, corpus.targets)


def _answers(measured: Measured | None) -> dict[str, Tensor]:
    """Return the answers for unseen images, from which export chooses thresholds."""
    if measured is None:
        return {}
    targets, units = torch.tensor(measured.answers.targets), torch.tensor(measured.answers.units)
    return {"margins": measured.margins, "margin_targets": targets, "margin_units": units}


def _exposure(choice: Choice) -> dict[str, Tensor]:
    """Return the record of the images that were trained on. There is none if the --init run kept none."""
    exposure = Exposure.of(choice.dataset.corpus)
    if earlier := choice.training_set.earlier:
        if earlier.exposure is None:
            return {}
        exposure = exposure.joined(earlier.exposure)
    arrays = {"seen": exposure.hashes, "signatures": exposure.signatures, "signature_targets": exposure.targets}
    return {name: torch.tensor(array) for name, array in arrays.items()}
