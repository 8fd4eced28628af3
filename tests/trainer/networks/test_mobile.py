"""The cut MobileNetV4, against timm's own, with random weights in place of the hub's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from kcnn import Classifier
from kcnn.errors import KcnnError
from kcnn.export import export
from kcnn.trainer import train
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.loop.starting import initial_network
from kcnn.trainer.networks import mobile
from tests.trainer.shapes import QUICK, accuracy, data_of, examples, plan_of, task_of

FINE_TUNING = {"kernel": "hog", "steps": 6, "augment": "none"}
POOLS = {
    "quarters": lambda maps: F.adaptive_max_pool2d(maps, 2),
    "average": lambda maps: maps.mean((2, 3)),
    "strongest": lambda maps: maps.unfold(2, 2, 1).unfold(3, 2, 1).mean((4, 5)).amax((2, 3)),
}


@pytest.mark.parametrize("arch", mobile.DEPTHS)
@pytest.mark.parametrize("channels", [3, 1])
@torch.no_grad()
def test_its_features_are_those_of_timms_network_at_the_cut(backbone, arch, channels):
    data = examples(20, 0) if arch == "inspect" else examples(2, 0)
    task = task_of(data, arch=arch, size="64x48", channels=channels, good=[data[0].label] * (arch == "inspect"))
    network, found = initial_network(task.architecture, data_of(task), 0).eval(), []
    pixels = torch.randint(256, (2, 48, 64, channels), generator=torch.Generator().manual_seed(0))
    mean, std = (255 * torch.tensor(backbone.pretrained_cfg[name]) for name in ("mean", "std"))
    hook = backbone.get_submodule(mobile.hub_layers(mobile.DEPTHS[arch])[-1].norm).register_forward_hook(
        lambda module, inputs, output: found.append(POOLS[task.architecture.pooling](output).flatten(1))
    )
    backbone(((pixels - (mean if channels == 3 else mean.mean())) / std).permute(0, 3, 1, 2))
    hook.remove()
    features = network.features(pixels) / network.body.feature_scale
    assert (found[0][0] - found[0][1]).norm() > 1e-2 * found[0].norm()
    assert (features - found[0]).norm() < 1e-4 * found[0].norm()


@pytest.mark.parametrize(
    ("arch", "options", "tolerances"),
    [
        ("mobile-small", {"steps": 40, "learning_rate": 3e-3}, {"fp32": 1e-4, "int8": 0.2}),
        ("mobile-whole", FINE_TUNING, {"fp32": 1e-4}),
        ("mobile-detail", FINE_TUNING, {"fp32": 1e-4}),
    ],
)
def test_it_trains_and_exports_without_its_source(backbone, tmp_path, monkeypatch, arch, options, tolerances):
    run = train(examples(20, 40), tmp_path / "run", arch=arch, size="32", **QUICK | options)
    assert accuracy(run) > 0.8
    monkeypatch.delenv("KCNN_MODELS")
    images = run.samples()[0]
    expected = run.network()(torch.tensor(images)).detach()
    for precision, tolerance in tolerances.items():
        model = tmp_path / f"{precision}.onnx"
        export(run.folder, model, target="cpu", precision=precision, unfamiliar=True, embedding=True)
        np.testing.assert_allclose(Classifier(model, "cpu").session.run(images), expected, atol=tolerance)


def test_fine_tuning_starts_from_a_fitted_head_and_keeps_batch_norms_statistics(backbone):
    task = task_of(examples(10, 10, side=32), arch="mobile-detail", kernel="hog", steps=3)
    plan, data = plan_of(task), data_of(task)
    before, after = (fit(plan, data, task.prior(plan), until=until) for until in (0, 1))
    assert (before.margins_of(np.arange(60)).argmax(1).numpy() == np.arange(60) // 20).mean() > 0.9
    first, last = (each.network.body.blocks[-1] for each in (before, after))
    assert first.variance.equal(last.variance) and not first.weight.equal(last.weight)


def test_another_networks_weights_are_refused(tmp_path, monkeypatch):
    (tmp_path / mobile.MODEL).mkdir(parents=True)
    save_file({"conv_stem.weight": torch.zeros(16, 3, 3, 3)}, tmp_path / mobile.MODEL / "model.safetensors")
    monkeypatch.setenv("KCNN_MODELS", str(tmp_path))
    with pytest.raises(KcnnError, match="another network's"):
        train(examples(), tmp_path / "run", **QUICK | {"arch": "mobile"})


def test_without_a_network_it_is_refused_before_any_kernel_is_computed():
    with pytest.raises(KcnnError, match="cannot be downloaded"):
        task_of(arch="mobile")
