"""Each kind of hub model, tiny and random, against its own processor."""

import numpy as np
import pytest
import timm
import torch
import transformers as t
from PIL import Image

from kcnn.errors import KcnnError
from kcnn.trainer import hub
from kcnn.trainer.devices import seeded
from kcnn.trainer.encoder import Encoder, preprocessing
from kcnn.trainer.loop.starting import initial_network
from tests.trainer.shapes import data_of, examples, plan_of, task_of

SIDE = 32
SQUARE = {"height": SIDE, "width": SIDE}
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
EYES = VIT | {"image_size": SIDE, "patch_size": 8}
TIMM = {"img_size": SIDE, "depth": 1, "embed_dim": 12}
CROPPED = {"size": {"shortest_edge": SIDE}, "crop_size": SQUARE}


def pooled(outputs):
    return outputs.pooler_output.flatten(1)


KINDS = {
    "swin": (
        lambda: t.SwinConfig(image_size=SIDE, embed_dim=8, depths=[2, 2], num_heads=[2, 2], window_size=4),
        lambda: t.ViTImageProcessor(size=SQUARE),
        pooled,
    ),
    "siglip": (lambda: t.SiglipVisionConfig(**EYES), lambda: t.SiglipImageProcessor(size=SQUARE), pooled),
    "whole siglip": (
        lambda: t.SiglipConfig(vision_config=EYES, text_config=VIT),
        lambda: t.SiglipImageProcessor(size=SQUARE),
        pooled,
    ),
    "clip": (lambda: t.CLIPVisionConfig(**EYES), lambda: t.CLIPImageProcessor(**CROPPED), pooled),
    "whole clip": (
        lambda: t.CLIPConfig(vision_config=EYES, text_config=VIT),
        lambda: t.CLIPImageProcessor(**CROPPED),
        pooled,
    ),
    "segformer": (
        lambda: t.SegformerConfig(hidden_sizes=[8] * 4, depths=[1] * 4, num_attention_heads=[1] * 4),
        lambda: t.SegformerImageProcessor(size=SQUARE),
        lambda outputs: outputs.last_hidden_state.mean((2, 3)),
    ),
    "mae": (
        lambda: t.ViTMAEConfig(**EYES),
        lambda: t.ViTImageProcessor(size=SQUARE),
        lambda outputs: outputs.last_hidden_state.mean(1),
    ),
    "efficientnet": (
        lambda: t.EfficientNetConfig(width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128),
        lambda: t.EfficientNetImageProcessor(size=SQUARE, include_top=True),
        pooled,
    ),
    "mobilevit": (
        lambda: t.MobileViTConfig(hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7, image_size=SIDE),
        lambda: t.MobileViTImageProcessor(**CROPPED),
        pooled,
    ),
    "timm vit": (None, None, pooled),
}


def save(folder, kind):
    config, processor, _ = KINDS[kind]
    with seeded(0):
        if config is None:
            model = timm.create_model("vit_tiny_patch16_224", **TIMM)
            model.pretrained_cfg = model.pretrained_cfg | {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0}
            timm.models._hub.save_for_hf(model, folder, model_args=dict(TIMM), safe_serialization=True)
            return
        model = t.AutoModel.from_config(config())
        for module in model.modules():  # Or the image fades on its way through, and any preparation would pass.
            if isinstance(module, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(module.weight)
            if isinstance(module, torch.nn.BatchNorm2d):
                module.reset_parameters()
    model.save_pretrained(folder)
    processor().save_pretrained(folder)


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_a_backbone_gives_what_the_models_own_processor_and_layers_do(tmp_path, kind):
    save(tmp_path, kind)
    pixels = np.random.default_rng(0).integers(0, (256, 128, 64), (2, SIDE, SIDE, 3)).astype(np.uint8)
    changes = {"mae": {"mask_ratio": 0.0}, "timm vit": {"model_args": TIMM}}.get(kind, {})
    model = t.AutoModel.from_pretrained(tmp_path, **changes).eval()
    prepared = t.AutoImageProcessor.from_pretrained(tmp_path)([*map(Image.fromarray, pixels)], return_tensors="pt")
    expected = KINDS[kind][2]((model.vision_model if "whole" in kind else model)(prepared["pixel_values"]))
    assert (expected[0] - expected[1]).norm() > 1e-3 * expected.norm()

    task = task_of(examples(2, 0), arch=f"hf:{tmp_path}", size=str(SIDE))
    network = initial_network(task.architecture, data_of(task), 0).eval()
    reopened = type(network)(task.architecture, 3).eval()  # As from a run folder, without the source.
    reopened.load_state_dict(network.state_dict())
    x = ((torch.tensor(pixels) - reopened.pixel_mean) / reopened.pixel_std).permute(0, 3, 1, 2)
    assert (reopened.body[0](x) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("kind", KINDS)
def test_each_works_as_a_kernel_and_as_a_backbone_at_its_default_size(tmp_path, kind):
    save(tmp_path, kind)
    task = task_of(examples(2, 0), arch=f"hf:{tmp_path}", kernel=f"hf:{tmp_path}")
    assert task.architecture.height == (SIDE if kind == "timm vit" else 112)
    np.testing.assert_allclose(np.linalg.norm(task.prior(plan_of(task)).parts[0].factor, axis=2), 1, atol=1e-4)


def test_a_size_that_a_model_cannot_take_is_refused_in_one_line(tmp_path):
    save(tmp_path, "timm vit")
    with pytest.raises(KcnnError, match=r"^[^\n]*fails on 48 x 48 pixels[^\n]*give its own, 32\.$"):
        task_of(examples(2, 0), arch=f"hf:{tmp_path}", size="48")


def test_a_model_of_text_is_refused(tmp_path):
    t.AutoModel.from_config(t.BertConfig(**VIT, vocab_size=10)).save_pretrained(tmp_path)
    for options in ({"arch": f"hf:{tmp_path}"}, {"kernel": f"hf:{tmp_path}"}):
        with pytest.raises(KcnnError, match="does not take images alone"):
            task = task_of(examples(2, 0), **options)
            task.prior(plan_of(task))


def test_weights_that_would_stay_random_are_refused(tmp_path):
    save(tmp_path, "clip")
    config = hub.configuration(str(tmp_path))
    config.num_hidden_layers = 2
    config.save_pretrained(tmp_path)
    with pytest.raises(KcnnError, match=r"no weights for .*layers\.1"):
        Encoder.pretrained(str(tmp_path))


def test_a_processor_that_is_not_affine_is_refused(monkeypatch):
    def squared(image, return_tensors):
        return {"pixel_values": torch.tensor(np.array(image)).permute(2, 0, 1)[None] ** 2.0}

    monkeypatch.setattr(hub, "load", lambda kind, model: squared)
    with pytest.raises(KcnnError, match="cannot follow"):
        preprocessing("some/model")
