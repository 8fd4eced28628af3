"""Pretrained kernels and backbones, on tiny models saved to a folder."""

import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist

from kcnn import Classifier
from kcnn.errors import KcnnError
from kcnn.export import export
from kcnn.trainer import devices, hub, pipeline, train
from kcnn.trainer.auto import kernels, teacher
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.priors.describing import TOKEN
from tests.trainer.interruption import train_until_first_checkpoint
from tests.trainer.pretrained import CONFIGS, save
from tests.trainer.shapes import QUICK, accuracy, chosen, data_of, examples, plan_of, task_of

PRETRAINED = [name for names in kernels.DOWNLOADS.values() for name in names]


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_kernel_is_the_cosine_of_centred_embeddings_and_follows_the_weights(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("kcnn.trainer.devices.cpu_has_bf16", lambda: False)  # The reference is in fp32.
    for seed in (0, 1):
        model = save(tmp_path, kind, seed)
        task = task_of(examples(2, 2), kernel=f"hf:{tmp_path}")
        x = (torch.tensor(task.corpus.resized(112, 112, 3)).permute(0, 3, 1, 2) / 255 - 0.4) / 0.2
        with torch.no_grad():
            if kind == "vit":
                embeddings = model(x, interpolate_pos_encoding=True).last_hidden_state[:, 0]
            else:
                embeddings = model(x).pooler_output.flatten(1)
        expected = torch.nn.functional.normalize(embeddings - embeddings.mean(0))
        np.testing.assert_allclose(task.prior(plan_of(task)).parts[0].factor[:, 0], expected, atol=2e-3)


def test_a_backbone_starts_pretrained_and_exports_without_its_source(tmp_path):
    source = save(tmp_path / "source", "resnet")
    options = QUICK | {"arch": f"hf:{tmp_path / 'source'}", "size": "32", "steps": 30}
    run = train(examples(), tmp_path / "run", **options)
    shutil.rmtree(tmp_path / "source")
    first, trained = (next(model.parameters()) for model in (source, run.network().body))
    assert 0 < (first - trained).abs().max() < 0.05
    assert accuracy(run) > 0.8

    export(run.folder, tmp_path / "model.onnx", target="cpu", unfamiliar=True, embedding=True)
    assert str(tmp_path).encode() not in (tmp_path / "model.onnx").read_bytes()
    images = run.samples()[0]
    classifier = Classifier(tmp_path / "model.onnx", "cpu")
    np.testing.assert_allclose(classifier.session.run(images), run.network()(torch.tensor(images)).detach(), atol=1e-4)
    np.testing.assert_allclose(classifier.embed(images), run.network().features_of(images), atol=1e-4)
    assert [result["unfamiliar"] for result in classifier.predict([images[0], 0 * images[0]])] == [False, True]


def test_a_folder_that_holds_no_model_is_refused(tmp_path):
    with pytest.raises(KcnnError, match="cannot be loaded"):
        train(examples(), tmp_path / "run", **QUICK | {"kernel": f"hf:{tmp_path}"})


def test_strongest_is_each_features_largest_value_over_dinov2s_patches(tmp_path):
    model = save(tmp_path, "dinov2")
    task = task_of(examples(2, 2), kernel=f"strongest:{tmp_path}")
    x = (torch.tensor(task.corpus.resized(112, 112, 3)).permute(0, 3, 1, 2) / 255 - 0.4) / 0.2
    expected = model(x).last_hidden_state[:, 1:].amax(1).detach()
    np.testing.assert_allclose(task.builder.source(*task.kernels.values()).rows, expected, atol=0.05)
    save(tmp_path / "other", "resnet")
    with pytest.raises(KcnnError, match="needs a DINOv2 model"):
        chosen(task_of(kernel=f"strongest:{tmp_path / 'other'}"))


def test_freeze_trains_only_the_head_with_few_classes_too(tmp_path):
    source = save(tmp_path / "source", "resnet")
    run = train(
        examples(10, 0), tmp_path / "run", arch=f"hf:{tmp_path / 'source'}", size="32", freeze=True, device="cpu"
    )
    torch.testing.assert_close(run.network().body[0].model.state_dict(), source.state_dict(), rtol=0, atol=0)
    assert accuracy(run) > 0.9
    assert run.metrics["steps"] == 0
    assert run.metrics["estimate"]["mean_class_accuracy"] > 0.8


def test_distributed_training_allows_a_parameter_that_gets_no_gradient(tmp_path, monkeypatch):
    """DINOv2's mask token is such a parameter. PyTorch would refuse the second step, even in a group of one process."""
    save(tmp_path, "dinov2")
    task = task_of(arch=f"hf:{tmp_path}", size="28", steps=3, batch_size=16, kernel="none")
    plan = plan_of(task)
    monkeypatch.setattr(devices, "processes", lambda: 2)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert fit(plan, data_of(task), task.prior(plan)).position.step == 3
    finally:
        dist.destroy_process_group()


def test_dinov2_gives_each_region_a_target_that_the_network_learns(tmp_path):
    save(tmp_path, "dinov2")
    half = [replace(e, source=np.where(np.arange(16) < 8, e.source, 128).astype(np.uint8)) for e in examples(4, 4)]
    task = task_of(half, kernel=f"hf:{tmp_path}", augment="none", steps=30, batch_size=16)
    plan = plan_of(task, "average")
    regions = (prior := task.prior(plan)).regions
    assert regions.shape == (24, 16, 8, 8)
    np.testing.assert_allclose(np.linalg.norm(regions[..., :4], axis=1), 1, atol=1e-4)
    trained = fit(plan, data_of(task), prior)
    maps = trained.network.eval().features_and_maps(torch.tensor(task.corpus.pixels))[1]
    own, others = (trained.learner.regions(maps, torch.tensor(each)) for each in (regions, np.roll(regions, 8, 0)))
    assert own < 0.95 * others


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """The models that are asked of the hub. It sends a tiny one for each."""
    asked = []

    def send(model, name, revision):
        asked.append(model)
        save(tmp_path / "models" / model, "dinov2" if "dinov2" in model else "resnet")
        return tmp_path / "models" / model / name

    monkeypatch.setenv("KCNN_MODELS", str(tmp_path / "models"))
    monkeypatch.setattr("kcnn.trainer.downloads.download_file", send)
    return asked


def small_task(**options):
    data = examples(4, 0, side=kernels.PRETRAINED_SIDE)
    return task_of(data, **{"pretrained": True, "steps": 1, "arch": "compact"} | options)


def download():
    task = small_task()
    return kernels.download(task.request, task.corpus)


def test_auto_says_what_it_downloads_and_does_so_once(downloads, caplog):
    with caplog.at_level(logging.INFO, "kcnn"):
        assert [*download().kernels] == PRETRAINED
    for model, megabytes in kernels.DOWNLOADS:
        assert f"Downloading {model} ({megabytes} MB)" in caplog.text
    downloads.clear()
    assert chosen(small_task()).teacher.mix.candidates.keys() >= set(PRETRAINED)
    assert downloads == []


@pytest.mark.report
def test_a_run_that_cannot_download_says_so_in_its_last_lines_and_its_report(tmp_path, caplog):
    """The tests run with the hub's client offline."""
    with caplog.at_level(logging.INFO, "kcnn"):
        run = train(examples(side=kernels.PRETRAINED_SIDE), tmp_path, **QUICK | {"kernel": "auto"})
    for text in ("\n".join(caplog.messages[-6:]), (tmp_path / "report.html").read_text()):
        assert text.count("cannot be downloaded") == text.count("teacher was left out") == len(kernels.DOWNLOADS)
    assert run.metrics["prior"]["weights"]
    assert accuracy(run) > 0.9


def test_auto_goes_on_if_a_download_is_damaged(downloads, tmp_path):
    download()
    for path in tmp_path.rglob("model.safetensors"):
        path.write_bytes(path.read_bytes()[:100])
    prior = chosen(small_task(arch="auto")).teacher.mix
    assert prior.candidates.keys().isdisjoint(PRETRAINED)
    assert ["cannot be loaded" in cause for cause in prior.missed] == [True] * len(kernels.DOWNLOADS)


def test_no_pretrained_downloads_nothing(downloads):
    assert chosen(small_task(pretrained=False, arch="auto")).teacher.mix.missed == ()
    assert downloads == []


def test_without_the_hub_extra_auto_mentions_it(downloads, monkeypatch):
    monkeypatch.setattr(hub, "installed", lambda: False)
    found = download()
    assert [*found.kernels] == downloads == []
    assert "[hub]" in found.missed[0]


@pytest.mark.parametrize("earned", [0, 2])
def test_a_large_pool_is_sampled_for_a_pretrained_teacher_unless_that_adds_nothing(
    downloads, tmp_path, monkeypatch, earned
):
    monkeypatch.setattr(pipeline, "POOL_LIMIT", 9)
    monkeypatch.setattr(teacher, "EARNED", earned)
    data = examples(6, 8, side=kernels.PRETRAINED_SIDE)
    options = QUICK | {"kernel": "auto", "arch": "compact", "steps": 10}
    train_until_first_checkpoint(data, tmp_path / "run", **options)
    metrics = train(data, tmp_path / "run", resume=True, **options).metrics
    assert (metrics["images"], TOKEN in metrics["prior"]["candidates"]) == ((42, False) if earned else (27, True))
