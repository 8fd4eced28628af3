import numpy as np
import pytest
import torch

from kcnn.trainer import train
from kcnn.trainer.data.targets import class_weights
from kcnn.trainer.head import balancing
from kcnn.trainer.priors import regression
from tests.trainer.shapes import QUICK, examples


def leaning(counts, lean, tested=600):
    """Return logits whose best offsets are `lean` times each class's rarity, and the true classes as one-hot rows."""
    truth = torch.eye(len(counts))[np.arange(tested * len(counts)) % len(counts)]
    noise = torch.randn(truth.shape, generator=torch.Generator().manual_seed(0))
    return 2 * truth + noise + lean * torch.tensor(counts).log(), truth


@pytest.mark.parametrize("scale", [0.01, 1, 50])
def test_the_offsets_undo_a_lean_at_any_scale(scale):
    logits, truth = leaning([40, 5, 10], lean=1.5)
    found = balancing.offsets(scale * logits, truth, np.array([40, 5, 10])) / scale
    assert found.tolist() == pytest.approx(1.5 * np.log([1, 8, 4]), rel=0.06)


def test_the_offsets_do_not_depend_on_how_many_of_each_class_were_tested():
    logits, truth = leaning([40, 5], lean=1, tested=4000)
    kept = (truth[:, 0] == 1) | (torch.arange(len(truth)) < 1000)
    assert balancing.offsets(logits[kept], truth[kept], np.array([40, 5]))[1] == pytest.approx(np.log(8), rel=0.1)


@pytest.mark.parametrize(("counts", "lean"), [([15, 15], 1), ([20, 10], 1), ([40, 5], -1)])
def test_nothing_moves_for_even_labels_or_towards_the_common_class(counts, lean):
    assert not balancing.offsets(*leaning(counts, lean), np.array(counts)).any()


def test_a_class_that_was_not_tested_moves_no_further_than_those_that_were():
    logits, truth = leaning([40, 10, 1], lean=1)
    tested = truth[:, 2] == 0
    common, rare, untested = balancing.offsets(logits[tested], truth[tested], np.array([40, 10, 1]))
    assert common == 0 < rare == untested


def test_a_teacher_finds_a_rare_class_as_often_as_a_common_one():
    random, truth = np.random.default_rng(0), np.arange(2000) % 2
    features = random.normal(size=(2000, 200)) + np.outer(truth - 0.5, np.full(200, 0.3))
    factor = (features / np.linalg.norm(features, axis=1, keepdims=True)).astype(np.float32)[:, None]
    targets = np.where(np.arange(2000) < np.where(truth, 14, 120), truth, -1)
    pool = np.flatnonzero(targets < 0)
    answers = regression.fit_classifier([factor], [1.0], targets, 2).logits([factor], pool).argmax(1).numpy()
    assert min((answers == label)[truth[pool] == label].mean() for label in (0, 1)) > 0.75


def test_the_stored_network_and_its_stored_answers_get_the_same_offsets(tmp_path, monkeypatch):
    data = [each for each in examples(12, 0) if each.label == "across" or int(each.name[-7:-4]) < 3]
    options, runs = QUICK | {"kernel": "none", "steps": 4, "folds": 3}, []
    for name, shift in {"plain": [0.0, 0, 0], "moved": [0.0, 9, 3]}.items():
        monkeypatch.setattr(balancing, "offsets", lambda *_, shift=shift: torch.tensor(shift))
        runs.append(train(data, tmp_path / name, **options))
    plain, moved = runs
    assert (moved.network().beta.bias - plain.network().beta.bias).tolist() == pytest.approx([0, 9, 3], abs=1e-4)
    margins, targets = (moved.read("samples")[name] for name in ("margins", "margin_targets"))
    assert torch.allclose(margins - plain.read("samples")["margins"], torch.tensor([0.0, 9, 3]), atol=1e-4)
    right = class_weights(targets.numpy()) @ (margins.argmax(1) == targets).numpy()
    assert moved.metrics["estimate"]["mean_class_accuracy"] == pytest.approx(right)

    # A run that starts from either one adds its own offsets to the same bias. If it measures none, it keeps theirs.
    for folds, difference in [(3, [0, 0, 0]), (0, [0, 9, 3])]:
        new, flags = examples(4, 0, seed=1), options | {"folds": folds}
        plain, moved = (train(new, f"{run.folder}-{folds}", init=run.folder, **flags) for run in runs)
        assert (moved.network().beta.bias - plain.network().beta.bias).tolist() == pytest.approx(difference, abs=1e-3)
