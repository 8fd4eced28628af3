"""What each released format version wrote must open, whole, in every later release. Never regenerate these files."""

from pathlib import Path

import numpy as np
import pytest
import torch

from kcnn import Classifier
from kcnn.export import export
from kcnn.trainer import Run


@pytest.mark.parametrize("folder", sorted((Path(__file__).parent / "released").iterdir()), ids=lambda path: path.name)
def test_a_released_run_and_its_model_still_give_the_same_scores(folder, tmp_path):
    run, released = Run.open(folder / "run"), Classifier(folder / "model.onnx", "cpu")
    assert run.labels == released.labels == ("across", "aslant", "down")
    assert run.recipe == released.recipe
    assert run.threshold == released.session.metadata.threshold > 0
    images, targets = run.samples()
    scores = released.session.run(images)
    assert (scores.argmax(1) == targets).all()
    np.testing.assert_allclose(run.network()(torch.tensor(images)).detach(), scores, atol=1e-5)
    export(run.folder, tmp_path / "model.onnx", target="cpu", form="folded")
    np.testing.assert_allclose(Classifier(tmp_path / "model.onnx", "cpu").session.run(images), scores, atol=1e-5)
