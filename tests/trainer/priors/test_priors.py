"""Every way to a prior, through the settings that a user gives."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from kcnn.errors import KcnnError
from kcnn.trainer.groups.folds import folds_to_test, without
from kcnn.trainer.priors import factors
from kcnn.trainer.priors.prior import KernelFactor, Prior, TunedAnswers
from tests.trainer.shapes import batches_of, examples, plan_of, task_of


def prior_of(task):
    return task.prior(plan_of(task))


def test_both_factorisations_give_one_kernel_at_full_rank():
    a, b = (prior_of(task_of(kernel="spm", factor=name)).parts[0].factor[:, 0] for name in ("nystrom", "cholesky"))
    assert not np.array_equal(a, b)
    np.testing.assert_allclose(a @ a.T, b @ b.T, atol=1e-3)


def test_factors_are_cached_by_content_and_settings(monkeypatch):
    calls, nystrom = [], factors.nystrom
    monkeypatch.setattr(factors, "nystrom", lambda *arguments: calls.append(1) or nystrom(*arguments))
    data = examples(seed=5)
    prior_of(task_of(data, kernel="rbf"))
    prior_of(task_of([replace(e, name=f"moved/{e.name}") for e in data], kernel="rbf", seed=3, labels_per_class=2))
    assert len(calls) == 1
    assert prior_of(task_of(data, kernel="rbf", rank=7)).p == 7
    prior_of(task_of([replace(data[0], source=255 - data[0].source), *data[1:]], kernel="rbf"))
    assert len(calls) == 3


def test_features_come_from_a_npy_in_path_order_or_a_npz_by_path(tmp_path):
    data = examples(10, 2)
    features = np.random.default_rng(0).normal(size=(len(data), 5))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    by_name = {example.name: row for example, row in zip(data, features, strict=True)}
    np.save(tmp_path / "u.npy", features)
    np.savez(tmp_path / "u.npz", **{name.replace("/", "\\"): row for name, row in reversed(by_name.items())})
    for example in data:
        (tmp_path / example.name).parent.mkdir(exist_ok=True)
        Image.fromarray(example.source).save(tmp_path / example.name)
    files = [replace(e, name=str(tmp_path / e.name), source=tmp_path / e.name) for e in data[::-1]]
    for name in ("u.npy", "u.npz"):
        task = task_of(files, kernel=str(tmp_path / name), validation=0.2)
        assert len(task.held_out) == 6
        expected = [by_name[e.source.relative_to(tmp_path).as_posix()] for e in task.corpus.examples]
        np.testing.assert_allclose(prior_of(task).parts[0].factor[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("u.npy", lambda path: None, "there is no file"),
        ("u.npy", lambda path: path.write_text("1,2,3"), "cannot be read as features"),
        ("u.npy", lambda path: np.save(path, np.ones((59, 3))), "one row for each of the 60 images"),
        ("u.npy", lambda path: np.save(path, np.full((60, 3), np.nan)), "across/0-000.png are not all finite"),
        ("u.npz", lambda path: np.savez(path, other=np.ones(3)), "no features for across/0-000.png"),
        ("u.npz", lambda path: np.savez(path, **{e.name[-9:]: [1] for e in examples()}), "fits both"),
    ],
)
def test_a_bad_file_of_features_is_refused(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(KcnnError, match=message):
        prior_of(task_of(kernel=str(tmp_path / name)))


@pytest.mark.parametrize("factor", ["nystrom", "cholesky"])
def test_a_python_function_is_a_kernel(factor):
    def cosine(a, b):
        a, b = (x.reshape(len(x), -1) - 128.0 for x in (a, b))
        return a @ b.T / np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1))

    task = task_of(kernel=cosine, factor=factor)
    (part,) = prior_of(task).parts
    assert part.name == "python:cosine"
    np.testing.assert_allclose(part.factor[:, 0] @ part.factor[:, 0].T, cosine(*[task.corpus.pixels] * 2), atol=1e-3)
    with pytest.raises(KcnnError, match="the kernel must give"):
        prior_of(task_of(kernel=lambda a, b: np.ones(len(a)), factor=factor))


def test_a_condensed_prior_gives_the_leading_eigenvectors_of_the_mixed_kernel():
    task = task_of(kernel=("rbf", "hog"), plain=True)
    parts = tuple(
        KernelFactor(name, prior_of(task_of(kernel=name)).parts[0].factor, w)
        for name, w in (("rbf", 0.8), ("hog", 0.2))
    )
    values, vectors = np.linalg.eigh(sum(p.weight * p.factor[:, 0] @ p.factor[:, 0].T for p in parts))
    leading = vectors[:, -5:] * values[-5:] ** 0.5
    leading /= np.linalg.norm(leading, axis=1, keepdims=True)
    batches = batches_of(plan_of(task), task, Prior(parts).condensed(5))
    u = torch.cat([batches.single(row, 0).u for row in range(60)])
    np.testing.assert_allclose(u @ u.T, leading @ leading.T, atol=1e-3)


@pytest.mark.parametrize("options", [{"views": 2}, {"fresh_views": True}], ids=str)
def test_a_mirrored_image_gets_the_target_of_its_mirror(options):
    data = examples(2, 3)
    data += [replace(e, name=f"z/{e.name}", source=e.source[:, ::-1].copy(), label=None) for e in data]
    task = task_of(data, kernel="hog", flip=True, augment="none", batch_size=32, **{"views": 1} | options)
    prior = prior_of(task)
    u = prior.parts[0].factor
    assert u.shape[1] == options.get("views", 1)
    batch = batches_of(plan_of(task), task, prior).draw(torch.tensor(0))
    shown = torch.cdist(batch.pixels.flatten(1), torch.tensor(task.corpus.pixels).flatten(1).float()).argmin(1)
    np.testing.assert_allclose(batch.u, u[shown, 0], atol=2e-3)
    assert not batch.pixels.round().equal(batch.original.float())


@pytest.mark.parametrize(("options", "p"), [({}, 128), ({"plain": True}, 150), ({"arch": "paper-mnist"}, 150)], ids=str)
def test_only_a_compact_network_gets_a_condensed_prior(options, p):
    assert prior_of(task_of(examples(10, 40), kernel="rbf", **options)).p == p


def test_the_opinion_of_a_network_that_saw_a_folds_labels_is_kept_out_of_that_fold():
    task = task_of(kernel="hog")
    corpus, prior = task.corpus, prior_of(task)
    first, second = folds_to_test(corpus, 2, 0)
    pool, sure_of_class_0 = np.flatnonzero(corpus.targets < 0), torch.tensor([9.0, 0, 0]).expand(len(corpus), 3)
    prior = replace(
        prior, tuned_answers=(TunedAnswers(without(corpus, corpus.targets, first), sure_of_class_0),), tuned_weight=1
    )

    def answers(targets):
        return set(prior.logits(targets, 3, pool).argmax(1).tolist())

    assert answers(corpus.targets) == answers(without(corpus, corpus.targets, first)) == {0}
    assert answers(without(corpus, corpus.targets, second)) == {0, 1, 2}
